"""`python -m surefit` runs the command line."""

from surefit._cli.app import main

if __name__ == "__main__":
    main()
