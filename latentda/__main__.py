"""`python -m latentda`."""

from latentda.cli.main import main

if __name__ == "__main__":
    main()
