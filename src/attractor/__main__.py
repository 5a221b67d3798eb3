from attractor.cli import main

main(prog_name="attractor")
