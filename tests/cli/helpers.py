import json

from click.testing import CliRunner

from npujit.cli import main


def run(line, *more, status=0):
    """What the command prints: parsed, if that is JSON."""
    result = CliRunner().invoke(main, [*line.split(), *more], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in line and result.stdout else result.output
