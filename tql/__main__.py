"""`python -m tql` is the `tql` command."""

from tql.cli.main import main

if __name__ == "__main__":
    main()
