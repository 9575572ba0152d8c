from npujit.cli import main

main(prog_name="npujit")
