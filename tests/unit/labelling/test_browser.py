"""Both labelling pages in Chromium. The live page runs against a real `keras-disent label` process."""

import contextlib
import json
import queue
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import keras_disent as kd
from keras_disent.data.labelled import list_labelled_rows
from tests.unit.labelling.conftest import CLASS_NAMES, SwappedChannelModel, make_images, write_images
from tests.unit.training.conftest import eager_training  # noqa: F401

pytestmark = pytest.mark.slow
NEW_CLASS = '</script>"odd", one'
PHONE, LAPTOP = {"width": 360, "height": 800}, {"width": 1366, "height": 768}
BROWSER_ARGUMENTS = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_ARGUMENTS)


@pytest.fixture
def context(browser, tmp_path, monkeypatch):
    """A browser context in which any script error or request to another origin fails the test."""
    monkeypatch.chdir(tmp_path)
    errors, urls = [], []
    with browser.new_context() as context:
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", lambda request: urls.append(request.url))
        yield context
    assert not errors
    assert all(url.startswith(("data:", "blob:", "file:", "http://127.0.0.1:")) for url in urls)


def wait_until_idle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#picture")).to_have_js_property("complete", True)


def open_page(context, url, viewport):
    page = context.new_page()
    page.set_viewport_size(viewport)
    page.goto(url)
    wait_until_idle(page)
    return page


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        wait_until_idle(page)


def type_class(page, text):
    press_keys(page, "/")
    page.keyboard.type(text)
    press_keys(page, "Enter")


def get_true_class(page):
    return CLASS_NAMES[int(Path(page.inner_text("#caption")).stem) % 3]


def label_by_number_key(page):
    names = page.locator("#classes bdi").all_inner_texts()
    press_keys(page, str(names.index(get_true_class(page)) + 1))


def check_layout(page):
    page.wait_for_load_state()
    assert page.evaluate("Promise.all([...document.images].map(image => image.decode())).then(() => true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


@contextlib.contextmanager
def start_label_process(run):
    """Yield the process and its page's URL, and kill the process afterwards."""
    arguments = [sys.executable, "-m", "keras_disent", "label", run, "--no-browser"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            yield process, re.search(r"http://127\.0\.0\.1:\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def test_the_offline_page_keeps_its_labels_across_a_reload_and_downloads_them(context, command, target, monkeypatch):
    monkeypatch.setattr(kd.zoo, "load", lambda name: SwappedChannelModel())
    command("suggest", "model", target.name, "--count=6")
    page = open_page(context, Path("few.html").resolve().as_uri(), PHONE)
    page.locator("#classes button", has_text=CLASS_NAMES[1]).click()
    wait_until_idle(page)
    press_keys(page, "1", "u")
    type_class(page, "<B>")
    press_keys(page, "s")
    type_class(page, NEW_CLASS)
    page.reload()
    wait_until_idle(page)
    press_keys(page, "4")
    assert page.inner_text("#count") == "4 of 6 labelled"
    check_layout(page)
    with page.expect_download() as download:
        page.click("#finish")
    download.value.save_as(downloaded := Path("downloads", download.value.suggested_filename))
    assert '"\'=1+1"' in downloaded.read_text("utf-8")
    paths = kd.data.read("few.csv").paths
    expected = [(paths[0], CLASS_NAMES[1]), (paths[1], CLASS_NAMES[0]), (paths[3], NEW_CLASS), (paths[4], NEW_CLASS)]
    assert list_labelled_rows(downloaded) == expected


@pytest.mark.usefixtures("eager_training")
def test_the_live_loop_survives_a_second_tab_and_a_kill_and_trains(context, command, monkeypatch):
    images, labels = make_images(30, 1)
    np.savez("source.npz", images=images, labels=np.take(CLASS_NAMES, labels))
    write_images(Path("target"), make_images(60, 0)[0])
    settings = ["model.size=16", "model.width=4", "training.strong_augmentations=[]", "training.batch_size=8"]
    options = ["--steps=1", "--no-report", *(f"--set={setting}" for setting in settings)]
    command("train", "--source=source.npz", "--target=target", "--out=my run", *options)
    label_path = Path("my run/labels.csv")

    with start_label_process("my run") as (process, url):
        page, stale_page = open_page(context, url, LAPTOP), open_page(context, url, PHONE)
        press_keys(page, "z")
        assert page.locator("#viewport").evaluate("element => element.scrollWidth > 2 * element.clientWidth")
        for count in range(1, 11):
            label_by_number_key(page)
            assert len(list_labelled_rows(label_path)) == count
        assert re.search(r"90% interval.* from [3-5] random draws", page.inner_text("#estimate"))
        press_keys(page, "s", "u", "u")
        assert (len(list_labelled_rows(label_path)), page.locator("#curve circle").count()) == (9, 0)
        label_by_number_key(page)

        type_class(stale_page, NEW_CLASS)  # it still shows the first image
        assert "Another tab has labelled this image" in stale_page.inner_text("#error")
        labels_before = list_labelled_rows(label_path)
        press_keys(stale_page, "s", "u")  # undo restores a replaced label
        assert list_labelled_rows(label_path) == labels_before
        label_by_number_key(stale_page)
        type_class(stale_page, NEW_CLASS)
        assert stale_page.locator("#references img").count() == 4
        check_layout(stale_page)
        page.reload()
        wait_until_idle(page)
        check_layout(page)
        caption = page.inner_text("#caption")
        process.kill()
        process.wait()
        press_keys(page, "1")
        assert "does not respond" in page.inner_text("#error")
        assert page.inner_text("#caption") == caption

    urls = queue.Queue()
    monkeypatch.setattr("webbrowser.open", urls.put)
    with ThreadPoolExecutor() as executor:  # in this process, where training is eager
        future = executor.submit(command, "label", "my run")
        url = urls.get(timeout=600)
        try:
            page = open_page(context, url, LAPTOP)
            assert page.inner_text("#count").startswith("11 labelled")
            page.click("#finish")
        except BaseException:  # the command waits for this request
            context.request.post(url.replace("/?", "/finish?"))
            raise
        expect(page.locator("#outcome-text")).to_contain_text("Saved in my run", timeout=600_000)
        output = future.result()
    assert json.loads(Path("my run/metrics.json").read_text())["labelled"] == 11
    assert NEW_CLASS in kd.zoo.load("my run").class_names
    assert "Wrote 60 predictions" in command(*shlex.split(output.splitlines()[-1])[1:])
