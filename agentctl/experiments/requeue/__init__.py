"""`--resume`: one command line that starts what has its name, goes on with it, or finds it done."""
