"""`python -m npujit` runs the `npujit` command."""

from npujit.cli import main

main(prog_name="npujit")
