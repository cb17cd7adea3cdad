import sys

import pytest

from latentda.cli.main import main


@pytest.fixture
def cli(monkeypatch, tmp_path):
    """Run a command in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "0")  # restored afterwards

    def run(command, *arguments):
        monkeypatch.setattr(sys, "argv", ["latentda", *command.split(), *arguments])
        main()

    return run
