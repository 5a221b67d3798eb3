"""A Docker engine of the tests' own, with its own socket and data, in its own network and mount namespaces."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.support.needs import ROOT, missing
from tests.support.project import wait_until

TOOLS = ROOT / ".tools" / "docker"
IMAGE = "attractor-test"
IMAGE_WITHOUT_BASH = "attractor-test-sh"


class Engine:
    def __init__(self):
        if not (TOOLS / "usr/sbin/dockerd").exists() or os.getuid() != 0:
            missing("root, and the Docker engine that .ci/components unpacks")
        self.folder = folder = Path(tempfile.mkdtemp(prefix="engine-"))  # A socket's path must be short.
        self.host = f"unix://{folder}/docker.sock"
        path = f"{TOOLS}/usr/bin:{TOOLS}/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin"
        self.env = {"PATH": path, "HOME": str(folder), "DOCKER_HOST": self.host}
        (folder / "daemon.json").write_text(f'{{"deprecated-key-path": "{folder}/key.json"}}')
        (folder / "data").mkdir()
        start = f"""mount -t tmpfs none /run && mount -t tmpfs none {folder}/data && exec dockerd --host {self.host} \
            --config-file {folder}/daemon.json --data-root {folder}/data --exec-root {folder}/exec \
            --pidfile {folder}/pid --bridge=none --iptables=false --ip-forward=false --ip-masq=false"""
        with open(folder / "log", "wb") as log:
            self.process = subprocess.Popen(
                ["unshare", "--net", "--mount", "sh", "-c", start], env=self.env, stdout=log, stderr=log
            )
        try:
            self._pack_images()
            wait_until(lambda: self.process.poll() is not None or self.docker("version").returncode == 0)
            if self.process.poll() is not None:
                missing(f"a machine that can run a Docker engine: {(folder / 'log').read_text()[-1000:]}")
            for image in (IMAGE, IMAGE_WITHOUT_BASH):
                done = self.docker("import", folder / f"{image}.tar", image)
                assert done.returncode == 0, done.stderr
        except BaseException:
            self.close()
            raise

    def _pack_images(self):
        """No registry is used: the images are BusyBox, and BusyBox with bash and this machine's git."""
        busybox, git = TOOLS / "bin/busybox", shutil.which("git", path="/usr/bin")
        applets = subprocess.check_output([busybox, "--list"], text=True).split()
        libraries = re.findall(r"/\S+", subprocess.check_output(["/usr/bin/ldd", git], text=True))
        extras = {"bin/bash": TOOLS / "bin/bash-static", "bin/git": git} | {path[1:]: path for path in libraries}
        for image, files in ((IMAGE, extras), (IMAGE_WITHOUT_BASH, {})):
            with tarfile.open(self.folder / f"{image}.tar", "w", dereference=True) as tar:
                for name, path in (files | {"bin/busybox": busybox}).items():
                    tar.add(path, name)
                for applet in set(applets) - {"busybox"}:
                    link = tarfile.TarInfo(f"bin/{applet}")
                    link.type, link.linkname = tarfile.SYMTYPE, "busybox"
                    tar.addfile(link)
                tmp = tarfile.TarInfo("tmp")
                tmp.type, tmp.mode = tarfile.DIRTYPE, 0o1777
                tar.addfile(tmp)

    def docker(self, *arguments):
        return subprocess.run([TOOLS / "usr/bin/docker", *arguments], env=self.env, capture_output=True, text=True)

    def containers(self):
        return self.docker("ps", "--all", "--quiet").stdout.split()

    def use(self, monkeypatch):
        monkeypatch.setenv("DOCKER_HOST", self.host)
        monkeypatch.setenv("PATH", f"{TOOLS}/usr/bin:{os.environ['PATH']}")

    def close(self):
        self.process.terminate()
        self.process.wait(30)
        shutil.rmtree(self.folder, ignore_errors=True)
