"""`python -m accelemu.tools` is the `accelemu` command."""

from accelemu.tools.cli import main

main()
