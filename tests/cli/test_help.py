from npujit.cli import main
from tests.cli.helpers import run


def test_no_summary_is_cut_short_and_every_flag_is_explained():
    assert "..." not in run("--help").partition("Commands:")[2]
    for name in main.list_commands(None):
        flags = [p for p in main.get_command(None, name).params if p.param_type_name == "option"]
        assert all(flag.help for flag in flags), name
