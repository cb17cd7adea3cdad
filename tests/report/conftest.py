import io
import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import latentda as lda

BROWSER_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars"
)


class Page(HTMLParser):
    """A page's tags, image sources and pieces of text."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text.strip())


@pytest.fixture(scope="session")
def read_page():
    return Page


@pytest.fixture(scope="session")
def pixels():
    def read(png):
        return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), int)

    return read


@pytest.fixture(scope="session")
def evaluation(model, unseen, sensors):
    design = lda.ObservationDesign(positions=sensors, noise_std=0.01)
    return lda.evaluate(model, unseen.select(range(6)), observations=design)


@pytest.fixture
def screenshot(tmp_path, pixels):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")

    def take(page):
        shot = tmp_path / "shot.png"
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        own = [f"--user-data-dir={tmp_path / 'profile'}", f"--screenshot={shot}", "--window-size=1100,4500"]
        command = [chromium, *BROWSER_FLAGS.split(), *as_root, *own, page.as_uri()]
        subprocess.run(command, check=True, capture_output=True, timeout=120)
        return pixels(shot.read_bytes())

    return take
