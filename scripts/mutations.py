"""Remove each statistical step in turn from a copy of the package, and see that a test fails."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
STEPS = "tests/inference/test_interval_steps.py"
SYSTEMATIC = "tests/inference/test_systematic.py"
NOISE_LAWS = "tests/inference/test_noise_laws.py"
CONDITIONING = "tests/workflows/test_conditioning.py"


class Mutation(NamedTuple):
    file: str
    old: str
    new: str
    tests: str


MUTATIONS = {
    "the conformal stretch": Mutation(
        "checks/intervals.py", "arm_factor(analysis, stretch)", "torch.ones_like(median)", STEPS
    ),
    "the error between frames": Mutation(
        "observing/forward.py", "if self._operator.between_frames:", "if False:", STEPS
    ),
    "resampling within the bounds": Mutation(
        "inference/laplace.py", "prior.clip(_resample(samples, log_weight))", "prior.clip(samples)", STEPS
    ),
    "the widening at bounds": Mutation("checks/intervals.py", "* pressed.any(1, True)", "* 0", STEPS),
    "correlated noise in the rehearsal": Mutation(
        "checks/rehearsal.py", "part @ torch.linalg.cholesky(correlation).T", "part", STEPS
    ),
    "learnt systematic errors": Mutation(
        "inference/analysis.py", "flawed = sizes.free.any(1)", "flawed = sizes.free[:, :0].any(1)", SYSTEMATIC
    ),
    "declared tolerances": Mutation(
        "inference/errors/systematic/effect.py", ".weight] * sizes", ".weight] * 0", SYSTEMATIC
    ),
    "readings below a limit": Mutation(
        "inference/settling.py", "if about is not None and measured.below.any():", "if False:", NOISE_LAWS
    ),
    "conditioning a forecast": Mutation(
        "workflows/forecast.py",
        "centre, draws = condition(errors, self.sites, self.slopes, centre, draws, samples)",
        "centre, draws = centre[len(trace.sites) :], draws[:, len(trace.sites) :]",
        CONDITIONING,
    ),
    "the simulator's error in a band": Mutation(
        "workflows/bands.py", "(found := discrepancy(case, unit, draws))", "(found := None)", CONDITIONING
    ),
}


def run_tests(copy: Path, *tests: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "pytest", "-x", "-q", "--tb=line", "-p", "no:cacheprovider", *tests]
    # Cached bytecode could outlive the mutation that it was compiled from.
    environment = os.environ | {"PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True)


def outcome(copy: Path, mutation: Mutation) -> str:
    path = copy / "latentda" / mutation.file
    original = path.read_text(encoding="utf-8")
    if (count := original.count(mutation.old)) != 1:
        return f"NOT APPLIED: {mutation.file} has the old text {count} times"
    path.write_text(original.replace(mutation.old, mutation.new), encoding="utf-8")
    run = run_tests(copy, mutation.tests)
    path.write_text(original, encoding="utf-8")
    if run.returncode == 0:
        return "SURVIVED"
    # A crash shows only that the mutation is badly written.
    failed_a_check = run.returncode == 1 and ("AssertionError" in run.stdout or ": assert " in run.stdout)
    return "killed" if failed_a_check else f"CRASHED\n{run.stdout}{run.stderr}"


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for name in "latentda", "tests":
            shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        if (run := run_tests(copy, *sorted({each.tests for each in MUTATIONS.values()}))).returncode:
            print(f"The tests fail before any mutation:\n{run.stdout}{run.stderr}")
            return 1
        outcomes = []
        for step, mutation in MUTATIONS.items():
            outcomes.append(outcome(copy, mutation))
            print(f"{step:<36}{outcomes[-1]}", flush=True)
    return int(any(each != "killed" for each in outcomes))


if __name__ == "__main__":
    sys.exit(main())
