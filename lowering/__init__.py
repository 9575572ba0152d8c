"""Graph in, executable out. `pipeline` lists the stages."""
