"""The `accelemu` command, run in this process."""

import json
import shlex

from click.testing import CliRunner

from accelemu.tools.cli import cli


def accelemu(line, *words, status=0, **options):
    """`line` is split as a shell would, and `words` follow as they are. None allows any status."""
    arguments = [*shlex.split(line), *map(str, words)]
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False, **options)
    assert status in (None, result.exit_code), result.output
    return result


def document(line, *words, status=0):
    """What it prints with `--json`."""
    return json.loads(accelemu(line, *words, "--json", status=status).stdout)
