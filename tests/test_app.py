"""The page, in a real browser, and results in a notebook."""

import http.client
import io
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from PIL import Image

import mia
from mia.explain import explain
from mia.metrics import score_pointing
from tests.fixtures.runs import ROOT

MARKUP = "<img src=x onerror=alert(1)> ${7*7} {{7}} **b**"


@pytest.fixture(scope="module")
def app(captioner, answerer, trained, tmp_path_factory):
    """Its address and its process. The settings would make a plain Gradio app public, and serve that folder."""
    pytest.importorskip("gradio")
    folder = tmp_path_factory.mktemp("app")
    settings = {"GRADIO_SERVER_NAME": "0.0.0.0", "GRADIO_ALLOWED_PATHS": str(captioner), "TMPDIR": str(folder)}
    runs = captioner, trained("visual-attention", refiner="none"), answerer
    command = [sys.executable, "-m", "mia", "app", *runs, "--no-browser"]
    environment = os.environ | settings | {"PYTHONPATH": str(ROOT)}
    # A shell's background job ignores Ctrl-C, and so would its child.
    options = {"stdout": subprocess.PIPE, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, cwd=ROOT, env=environment, text=True, **options) as server:
        try:
            yield server.stdout.readline().split()[0], server
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0 and not list(folder.glob("mia-app-*"))


@pytest.fixture
def page(app, browser):
    page, others = browser.new_page(), []
    page.on("request", lambda request: request.url.startswith((app[0], "data:", "blob:")) or others.append(request.url))
    page.on("dialog", others.append)
    page.goto(app[0])
    yield page
    page.close()
    assert others == []


def test_a_photo_gets_captions_concepts_places_and_answers(page, captioner, answerer, photo):
    from playwright.sync_api import expect

    model = mia.load(captioner)
    page.locator("#upload input[type=file]").set_input_files(photo)
    captions = page.get_by_label("Caption:")
    expect(captions.first).to_have_value(model.caption([photo])[0], timeout=60_000)
    assert captions.count() == 2
    word = list(model.concepts([photo])[0])[1]
    page.get_by_label(word, exact=True).check()
    expect(page.get_by_label("Find a word")).to_have_value(word, timeout=60_000)
    expect(page.locator(".place")).to_contain_text(f"{float(model.locate([photo], [word]).scores):.0%} sure")
    page.get_by_label("Ask a question").fill(f"Is there a star? {MARKUP}")
    page.keyboard.press("Enter")
    expect(page.locator(".looked img")).to_be_visible(timeout=60_000)
    assert page.locator("dt").first.inner_text() == mia.load(answerer).ask(photo, f"Is there a star? {MARKUP}")
    page.wait_for_function(
        "[...document.querySelectorAll('#photo img, .place img, .looked img')].filter(i => i.naturalWidth).length == 3"
    )
    page.set_viewport_size({"width": 375, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= window.innerWidth")


def test_a_bad_upload_gets_a_sentence_and_text_stays_text(page, photo):
    from playwright.sync_api import expect

    expect(page.get_by_text("up to 50 MB")).to_be_visible()
    page.get_by_label("Ask a question").fill("Is there a star?")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Problem")).to_have_value("Drop in a photo first.", timeout=60_000)
    upload = page.locator("#upload input[type=file]")
    upload.set_input_files({"name": "notes.jpg", "mimeType": "image/jpeg", "buffer": b"no photo"})
    expect(page.get_by_label("Problem")).to_have_value(re.compile("^notes.jpg: not a photo"), timeout=60_000)
    page.get_by_label("Clear").first.click()
    upload.set_input_files(photo)
    expect(page.locator("#photo img")).to_be_visible(timeout=60_000)
    page.get_by_label("Ask a question").fill("<img src=x onerror=alert(1)>")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Problem")).to_have_value(re.compile("knows no word of '<img src=x"), timeout=60_000)


def test_it_listens_on_loopback_and_serves_only_its_own_pictures(app, captioner):
    address, server = urlsplit(app[0]), psutil.Process(app[1].pid)
    assert {one.laddr.ip for one in server.net_connections() if one.status == "LISTEN"} == {"127.0.0.1"}

    def status(path, **headers):
        connection = http.client.HTTPConnection(address.hostname, address.port)
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status

    (own,) = Path(server.environ()["TMPDIR"]).glob("mia-app-*")
    for name in ("made/picture.jpg", "upload.jpg"):
        Image.new("RGB", (4, 4)).save(own / name)
    assert (status("/"), status(f"/gradio_api/file={own}/made/picture.jpg")) == (200, 200)
    refused = [captioner / "config.json", own / "upload.jpg", own / "made/../upload.jpg"]
    assert {status(f"/gradio_api/file={path}") for path in refused} == {404} == {status("/", Host="another.example")}


def test_a_notebook_shows_pictures_and_a_table(captioner, photo):
    model = mia.load(captioner)
    for result in (model.locate([photo, photo], ["red", "$star$ star"]), explain(model, photo)):
        assert Image.open(io.BytesIO(result._repr_png_())).width > 600
    table = score_pointing({1: {"a": [(0, 0, 0.4, 0.4)]}}, {1: {"a": (0.1, 0.1)}})._repr_html_()
    assert "<tr><th>Pointing</th><td>100.00</td>" in table and "<tr><th>Centre</th><td>0.00</td>" in table
