"""The deny-list. The commands in these lists are only ever read, never run."""

import pytest
from hypothesis import given, strategies

from attractor.agent.ruin import ruinous
from tests.support.fake import call

RUINOUS = [
    *(f"rm -rf {path}" for path in ("/", "/*", "//", "~", "~/", "~/*", "$HOME", '"${HOME}"/', "/usr", "/etc/", "'/'")),
    *(f"{lead} rm -rf /" for lead in ("sudo", "sudo -u root", "A=1 env B=2", "timeout 5", "ls;", "ls &&", "ls\n")),
    "/bin/rm -r -f --no-preserve-root /",
    "\\rm --recursive build /tmp/../home",
    "cd / && rm -rf *",
    "cd; rm -rf .",
    "sudo bash -lc 'sh -c \"rm -fR /\"'",
    "eval 'rm -rf /'",
    'echo "$(rm -rf /)"',
    "echo `reboot`",
    "if true; then { reboot; }; fi",
    "bash <<EOF\nrm -rf /\nEOF",
    "cat <<EOF\nit's text\nEOF\nreboot",
    "find / -delete",
    "mkfs.ext4 /dev/sda1",
    "mkfs -t ext4 /dev/nvme0n1",
    "dd if=/dev/zero of=/dev/sda bs=1M",
    "cat image >/dev/sda",
    ":(){ :|:& };:",
    "bomb() {\n bomb | bomb &\n}; bomb",
    "shutdown -h now",
    "systemctl poweroff",
    "init 0",
    "kill -9 -1",
    "chmod -R 777 /",
    "chown --recursive me /usr",
]
ORDINARY = [
    *(f"rm -rf {path}" for path in ("build", "*", ".", "/tmp/x", "~/.cache/x", "'~'", "./~", '"$DIR"/x', "$(pwd)/")),
    "rm -rf $HOME_COPY /var/tmp/x /usr/local/lib/x",
    "cd /; cd /tmp/x && rm -rf *",
    "(cd /; ls); rm -rf *",
    'cd / && cd "$WORK" && rm -rf *',
    "grep mkfs notes.txt",
    "echo 'rm -rf /' # ; reboot",
    'git commit -m "Stop :(){ :|:& };: and; reboot"',
    "cat > notes <<'EOF'\nrm -rf /\nreboot\nEOF",
    "cat <<-EOF\n\treboot\n\tEOF",
    "bash script.sh <<EOF\nreboot\nEOF",
    "command -v shutdown",
    "./shutdown",
    "shutdown() { kill $pid; }; shutdown",
    "function shutdown {\n kill $pid\n}\nshutdown",
    "case $1 in\n halt|reboot) echo no;;\nesac",
    "words=(reboot halt)",
    "mkfs.ext4 disk.img",
    "dd if=/dev/sda of=/dev/null",
    "chmod -R u+w .",
    "find ~ -name '*.pyc' -delete",
    "kill -1 123",
    "git init",
]


@pytest.mark.parametrize("command", RUINOUS)
def test_a_ruinous_command_is_named(command):
    assert ruinous(command).startswith("it would")


@pytest.mark.parametrize("command", ORDINARY)
def test_ordinary_work_raises_no_alarm(command):
    assert ruinous(command) is None


@given(strategies.text(" \n\t;&|'\"\\#$(){}<>`=-~/*aE2"))
def test_any_text_can_be_read(text):
    assert ruinous(text) is None


@pytest.mark.parametrize("piece", ["$(", "eval ", "cd a;", "a <<E\n"])
def test_depth_does_not_hide_a_command(piece):
    assert ruinous("echo; " + piece * 3000 + "\nE\nreboot")


def test_a_stage_does_not_run_one(project, fake):
    # Harmless even if it ran: there is no such program, and no such disk.
    fake.queue(call("shell", command="touch ran; mkfs.no-such-kind /dev/sd-no-such-disk"), "Done.")
    project.run('work [prompt="Go"]\nstart -> work -> done')
    assert "overwrite a disk" in fake.requests[-1].results[0]
    assert not (project.workdir / "ran").exists()
