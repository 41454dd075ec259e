"""exp/report.html, as a file and in headless Chromium."""

import json
import os
import re
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select, WebDriverWait

from slt_fairseq.corpus.data_directory import DATA_FORMAT, DataDirectory
from slt_fairseq.corpus.manifest import Clip, write_manifest
from slt_fairseq.corpus.reader_types import VideoMetadata
from slt_fairseq.features import jpeg
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.features.store_writer import StoreWriter, write_frame_store
from slt_fairseq.pose import layout
from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.processing import PoseSettings, compute_pose_features
from slt_fairseq.report import sign_catalog
from slt_fairseq.report.preview import _extract_points, build_preview
from slt_fairseq.sentences.pairs import GlossTextPair, PairSelection
from slt_fairseq.signs.bank import SignInstance, read_signs, write_bank
from slt_fairseq.text.table import write_table
from slt_fairseq.workdir.experiment import ExperimentSettings
from slt_fairseq.workdir.step_inputs import StepInput
from slt_fairseq.workdir.step_record import StepRecord
from tests.helpers import run_command, run_slt

MARKUP = "</script></title><img src=x onerror=document.title=1><!--{{7*7}}&amp;\"'"
TAGGED_NAME = "stitch_<i>\"&'"
FRAME_COUNT = 40
SECTIONS = [
    "scores",
    "breakdowns",
    "outputs",
    "curves",
    "synthetic",
    "signs",
    "alignments",
    "samples",
]
LOG = "".join(f"0 | INFO | train | epoch 1 | loss {9 - n} | num_updates {n}\n" for n in (1, 2, 3))
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


def generate_landmarks(seed):
    return (
        np.random.default_rng(seed)
        .uniform(0, 100, (FRAME_COUNT, layout.POINT_COUNT, 2))
        .astype("f4")
    )


def write_store(path, ids, feats):
    if feats == "rgb":
        jpegs = [
            jpeg.encode_jpeg(np.full((8, 8, 3), 6 * n, np.uint8), 8) for n in range(FRAME_COUNT)
        ]
        sizes, content = np.array(list(map(len, jpegs))), np.frombuffer(b"".join(jpegs), np.uint8)
        settings = {"kind": "rgb", "size": 8, "fps": 25, "stride": 1}
        write_frame_store(path, ids, [sizes] * len(ids), [content] * len(ids), settings)
    elif feats != "gloss":
        writer, poses = StoreWriter(path), PoseSettings(25)
        for n, clip in enumerate(ids):
            writer.add_clip(
                clip,
                compute_pose_features(
                    Landmarks(generate_landmarks(n), 25, "holistic"), VideoMetadata(), poses
                ),
            )
        writer.write(ids, poses.to_feature_settings("holistic") | {"kind": feats})


def write_finished_workdir(workdir, feats, *, has_outliers=False):
    """Write a finished run, with markup wherever a corpus or a user supplies text."""
    clips = {
        split: [
            Clip(f"{split}{n}", f"signer{n % 2}", "RAIN SUN", f"rain and sun on day {n}", "")
            for n in range(size)
        ]
        for split, size in {"train": 4, "dev": 3, "test": 60}.items()
    }
    for split, split_clips in clips.items():
        split_clips[0] = Clip(split + MARKUP, MARKUP, "RAIN <b>SUN", f"Süd {MARKUP}", "")
        write_manifest(workdir / f"data/{split}.tsv", split_clips)
    config = {"lang": "en", "feats": feats, "features": f"../dump/{feats}", "simulated": True}
    DATA_FORMAT.write_json(workdir / "data/config.yaml", config)
    write_store(workdir / f"dump/{feats}/train.h5", [clip.id for clip in clips["train"]], feats)

    def record_step(name, command, *inputs):
        step_inputs = [
            StepInput.from_path("file", path, workdir) for path in ("data/config.yaml", *inputs)
        ]
        StepRecord(1, [command.split()], step_inputs, [], finished=True).save(workdir / name)

    signs = [
        SignInstance(clip.id, clip.signer, gloss, *span, 0.5)
        for clip in clips["train"]
        for gloss, span in zip(clip.gloss.split(), [(0, 10), (15, FRAME_COUNT)], strict=True)
    ]
    bank_settings = {}
    if has_outliers:  # and rests, and a gloss whose cuts disagree
        signs = [
            SignInstance(clip.id, clip.signer, *cells)
            for n, clip in enumerate(clips["train"])
            for cells in [
                ("", 0, 4, 1, "rest_before"),
                ("RAIN", 4, 10 + n, (0.9, 0.8, 0.4, 0.1)[n], "outlier" if n == 3 else "aligned"),
                (clip.gloss.split()[1], 15, 35, 0.5),
                ("", 35, FRAME_COUNT, 1, "rest_after"),
            ]
        ]
        bank_settings["inconsistent_glosses"] = [{"gloss": "<b>SUN", "count": 1, "agreement": 0.2}]
    pairs = {
        2: GlossTextPair("<b>SUN RAIN", MARKUP),
        3: GlossTextPair("SUN RAIN", "sun"),
        4: GlossTextPair("X", "x"),
    }
    pairs_by_location = {(workdir, line): pair for line, pair in pairs.items()}
    PairSelection(pairs_by_location, {(workdir, 4): "unknown_gloss"}).write(
        workdir / "dump/pairs", "one_signer"
    )
    record_step("dump/pairs", "slt pairs" + " --bank dump/bank" * (feats != "gloss"))
    flags, files = "--synthetic dump/pairs", ["dump/pairs/pairs.tsv"]
    if feats != "gloss":
        write_bank(workdir / "dump/bank", signs, [], bank_settings)
        record_step("dump/bank", "slt align")
        record_step(f"dump/{feats}", "slt features")
        flags, files = f"{flags} --bank dump/bank", [*files, "dump/bank/bank.tsv"]
    for name, words, inputs in ("baseline", "", []), (TAGGED_NAME, flags, files):
        record_step(f"exp/{name}/pretrain", f"fairseq-train {words}", *inputs)
        (workdir / f"exp/{name}/pretrain/log.txt").write_text(LOG)
        for split in "dev", "test":
            split_clips = list(clips[split])
            if name == "baseline":
                split_clips[:2] = (
                    replace(split_clips[0], text=MARKUP),
                    replace(split_clips[1], text="fog and sun"),
                )
            rows = [(clip.id, clip.text) for clip in split_clips]
            write_table(workdir / f"exp/{name}/{split}/hyp.tsv", ["id", "text"], rows)
            command = "fairseq-generate --task slt_translation"
            record_step(f"exp/{name}/{split}", command, f"exp/{name}/pretrain/log.txt")
    return workdir


def add_discovered_lexicon(workdir, *, has_bank=True):
    """Make the experiment with a bank one that was trained on discovered glosses."""
    directory = shutil.copytree(workdir / "data", workdir / "data_discovered")
    rows = [("RAIN", f"rain|{MARKUP}", 4, 0.75), ("SUN", "sun", 3, 0.5), ("DAY", "day", 1, 0.25)]
    write_table(directory / "lexicon.tsv", ["gloss", "words", "count", "confidence"], rows)
    signs = [*read_signs(workdir / "dump/bank"), SignInstance("train1", "", "DAY", 11, 14, 0.25)]
    rows = [(sign.id, *sign[2:6]) for sign in signs]
    write_table(directory / "spotted.tsv", ["id", "gloss", "start", "end", "confidence"], rows)
    settings = ExperimentSettings.load(workdir / "exp" / TAGGED_NAME)
    parents = (settings.parents if has_bank else {}) | {"data": directory.name}
    settings.model_copy(update={"parents": parents}).save(workdir / "exp" / TAGGED_NAME)


def render_section_ids(workdir):
    run_slt("report", "--workdir", workdir)
    return re.findall(r'<section id="(\w+)"', (workdir / "exp/report.html").read_text("utf-8"))[:-1]


def test_sections_with_missing_inputs_are_omitted(tmp_path, caplog):
    assert render_section_ids(write_finished_workdir(tmp_path, "pose")) == SECTIONS
    (tmp_path / "dump/pose/train.h5").unlink()
    assert render_section_ids(tmp_path) == SECTIONS[:7]
    assert not caplog.messages
    (tmp_path / "dump/pairs/pairs.json").write_text("damaged")
    assert "synthetic" not in render_section_ids(tmp_path)
    assert "leaves out its filter counts" in caplog.text
    shutil.rmtree(tmp_path / "dump")
    assert render_section_ids(tmp_path) == SECTIONS[:4]


def test_gloss_features_have_no_samples_section(tmp_path):
    assert render_section_ids(write_finished_workdir(tmp_path, "gloss")) == SECTIONS[:5]


def test_the_page_needs_neither_torch_nor_video_libraries(tmp_path):
    program = (
        "import sys; sys.modules.update(av=None, PIL=None, torch=None, fairseq=None); "
        "from slt_fairseq.cli.main import main; sys.exit(main())"
    )
    process = run_command(
        [
            sys.executable,
            "-c",
            program,
            "report",
            "--workdir",
            write_finished_workdir(tmp_path, "rgb"),
        ]
    )
    assert "leaves out its samples" in process.stderr
    assert 'id="alignments"' in (tmp_path / "exp/report.html").read_text("utf-8")


def test_a_skeleton_restores_absolute_finger_and_face_coordinates(tmp_path):
    data = DataDirectory(write_finished_workdir(tmp_path, "pose") / "data")
    store = FeatureStore(data.get_store_path("train"))
    points = _extract_points(store.rows[:FRAME_COUNT].astype("f4"), store, data)
    shoulders = generate_landmarks(0)[:, layout.SHOULDERS]
    width = np.median(np.linalg.norm(shoulders[:, 0] - shoulders[:, 1], axis=-1))
    expected = (generate_landmarks(0) - np.median(shoulders.mean(1), 0)) / width
    np.testing.assert_allclose(points[:, layout.BODY.stop :], expected[:, 33:], atol=0.01)


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("chromium and chromedriver are not on PATH (Debian: chromium-driver)")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in CHROMIUM_FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.get_log("performance")
        yield browser


@pytest.fixture
def page(browser, tmp_path, request):
    """Open the page. After the test, assert that it logged no error and made no request."""
    feats, *flags = getattr(request, "param", "pose").split()
    render_section_ids(write_finished_workdir(tmp_path, feats, has_outliers="outliers" in flags))
    if "discovered" in flags:
        add_discovered_lexicon(tmp_path)
        render_section_ids(tmp_path)
    page_url = (tmp_path / "exp/report.html").as_uri()
    browser.get(page_url)
    yield browser
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requested_urls = [
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    ]
    assert [url for url in requested_urls if not url.startswith("data:")] == [page_url]


def find_element(parent, selector):
    return parent.find_element("css selector", selector)


def get_visible_texts(page, selector):
    """Return the text of each visible element that matches `selector`."""
    script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
    return page.execute_script(f"{script}.map(e => e.textContent.trim())", selector)


def click_element(page, element):
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    element.click()


def test_corpus_text_is_escaped(page):
    assert page.title == "Results (simulated)"
    assert page.find_elements("css selector", "img, i, b") == []
    assert get_visible_texts(page, "#clips dl:first-child dd") == [
        f"test{MARKUP} by {MARKUP}",
        "RAIN <b>SUN",
        f"Süd {MARKUP}",
        MARKUP,
        f"Süd {MARKUP}",
    ]
    assert MARKUP in get_visible_texts(page, "#breakdowns th") and MARKUP in get_visible_texts(
        page, ".player p"
    )
    assert get_visible_texts(page, ".aligned bdi")[0] == f"train{MARKUP} by {MARKUP}"
    assert get_visible_texts(page, ".legend li") == [
        f"baseline = {TAGGED_NAME}"
    ]  # equal logs: a copied step
    assert get_visible_texts(page, ".filter-count") == [
        "Pairs kept 2 of 3",
        "Training clips aligned 4 of 4",
    ]
    assert "dropped 1 with a gloss that the training set lacks" in get_visible_texts(
        page, "#synthetic li"
    )
    assert "licence applies" in find_element(page, "header").text


def test_the_content_security_policy_blocks_other_scripts(page):
    add = "document.body.append(Object.assign(document.createElement('script'), arguments[0]))"
    page.execute_script(add, {"textContent": "document.title = 'ran'"})
    assert page.title == "Results (simulated)"
    assert "Content Security Policy" in page.get_log("browser")[0]["message"]


def test_the_switches_show_the_scores_of_results_md(page, tmp_path):
    lines = re.findall(r"^\| baseline.*", (tmp_path / "exp/RESULTS.md").read_text("utf-8"), re.M)
    for split, line in zip(("dev", "test"), lines, strict=True):
        click_element(page, find_element(page, f"button[value={split}]"))
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        assert get_visible_texts(page, "#scores tbody tr:first-child > *") == cells
    click_element(page, find_element(page, "button[value=WER]"))
    assert get_visible_texts(page, "#breakdowns h3") == ["test: WER"]


def test_search(page):
    def search_clips(words):
        find_element(page, "#query").send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.DELETE, words)
        return [clip.split()[0] for clip in get_visible_texts(page, "#clips dd:first-of-type")]

    assert len(search_clips("")) == 50
    click_element(page, find_element(page, "#more"))
    assert (
        len(get_visible_texts(page, "#clips dl")) == 60 and get_visible_texts(page, "#more") == []
    )
    assert search_clips("DAY  59") == search_clips("test59") == ["test59"]
    assert search_clips("fog") == ["test1"] and get_visible_texts(page, "#clips mark") == ["fog"]
    assert len(search_clips("su\u0308d <")) == 1
    assert search_clips(".*") == [] and get_visible_texts(page, "#found") == ["0 of 60 test clips."]
    Select(find_element(page, "#only")).select_by_value("wrong")
    assert search_clips("signer") == ["test1"]
    click_element(page, find_element(page, "button[value=dev]"))
    assert get_visible_texts(page, "#found") == ["1 of 3 dev clips."]


@pytest.mark.parametrize("page", ["pose", "rgb", "imported"], indirect=True)
def test_real_and_synthetic_samples_play_on_a_phone(page):
    capture_script = """
        const screen = arguments[0], canvas = document.createElement("canvas");
        if (screen.tagName === "svg") return screen.innerHTML;
        canvas.getContext("2d").drawImage(screen, 0, 0);
        return canvas.toDataURL();
    """
    metrics = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    assert page.execute_script("return document.documentElement.scrollWidth") <= 360
    players = page.find_elements("css selector", ".player")
    kinds = [text.split()[0] for text in get_visible_texts(page, ".player figcaption")]
    assert kinds == ["Training"] * 4 + ["Synthetic"] * 2
    wait = WebDriverWait(page, 30, 0.02)
    for player in players[1], players[5]:
        screen, now, captures = find_element(player, ".screen"), find_element(player, ".now"), set()
        click_element(page, find_element(player, "button"))
        wait.until(
            lambda _, s=screen, p=captures: (
                p.add(page.execute_script(capture_script, s)) or len(p) > 3
            )
        )
        find_element(player, "input").send_keys(Keys.END, Keys.HOME)
        assert find_element(player, "button").text == "Play"
        assert now.text == f"1 / {FRAME_COUNT} {'RAIN' if player == players[1] else 'SUN'}"
    page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


@pytest.mark.parametrize(
    "page", ["pose outliers", "rgb outliers", "imported outliers"], indirect=True
)
def test_cuts_play_side_by_side_with_the_keyboard(page, tmp_path):
    capture_script = """return [...document.querySelectorAll(".cuts .screen")].map(
        (screen) => screen.tagName === "svg" ? screen.innerHTML : screen.toDataURL())"""
    wait = WebDriverWait(page, 30, 0.02)
    assert (
        "disagree in dump/bank, worst first: \\<b\\>SUN."
        in (tmp_path / "exp/RESULTS.md").read_text()
    )
    assert get_visible_texts(page, "#signs .warning bdi") == ["<b>SUN"]
    assert get_visible_texts(page, ".glosses tbody tr:nth-child(-n+2) > *") == [
        *("<b>SUN", "1", "0.50", "1", "cuts disagree (agreement 0.20)"),
        *("RAIN", "4", "0.55", "3", "outliers: 1"),
    ]
    find_element(page, "#signs [type=search]").send_keys(Keys.TAB, Keys.DOWN)
    wait.until(lambda _: get_visible_texts(page, ".viewer h4") == ["RAIN"])
    assert get_visible_texts(page, ".cuts figcaption") == [
        *("typical", "typical", "least certain", "outlier")
    ]
    assert f"train{MARKUP} by {MARKUP}" in get_visible_texts(page, ".cuts bdi")
    assert page.find_elements("css selector", "img, i, b") == []
    page.switch_to.active_element.send_keys(Keys.TAB, Keys.SPACE)
    captures = [set() for _ in range(4)]

    def capture_frames(_):
        for frames, frame in zip(captures, page.execute_script(capture_script), strict=True):
            frames.add(frame)
        return min(map(len, captures)) > 2

    wait.until(capture_frames)
    find_element(page, ".viewer input").send_keys(Keys.HOME)
    assert find_element(page, ".viewer button").text == "Play"
    assert get_visible_texts(page, ".aligned:last-child .timeline text") == [
        *("(rest)", "RAIN", "SUN", "(rest)")
    ]
    assert get_visible_texts(page, ".aligned .outlier text") == ["RAIN"]
    assert get_visible_texts(page, ".player:last-child .timeline text") == [
        *("(rest)", "SUN", "RAIN", "(rest)")
    ]


@pytest.mark.parametrize("page", ["pose outliers discovered"], indirect=True)
def test_the_lexicon_is_searched_by_word(page, tmp_path):
    wait = WebDriverWait(page, 30, 0.02)
    assert "A model discovered" in find_element(page, "#signs").text
    find_element(page, "#signs [type=search]").send_keys("onerror")
    assert get_visible_texts(page, ".glosses tbody tr > *") == [
        *("RAIN", f"rain, {MARKUP}", "4", "0.75", "3", "outliers: 1")
    ]
    find_element(page, "#signs [type=search]").send_keys(Keys.CONTROL, "a", Keys.NULL, "day")
    wait.until(lambda _: get_visible_texts(page, ".viewer h4") == ["DAY"])
    assert get_visible_texts(page, ".cuts p") == ["confidence 0.25, frames 11–14train1 by signer1"]

    # The decoded skeleton equals the preview, to the precision of one byte.
    find_element(page, ".viewer input").send_keys(Keys.END)
    data = DataDirectory(tmp_path / "data")
    preview = build_preview(
        FeatureStore(data.get_store_path("train")), data, np.array([[1, 11, 14]])
    )
    path = find_element(page, ".cuts .right").get_attribute("d")
    expected_wrist = preview.frames[-1, layout.RIGHT_HAND.start]
    assert list(map(int, re.findall(r"\d+", path)[:2])) == pytest.approx(expected_wrist, abs=4)


def test_every_gloss_is_listed_whatever_the_size_limit(tmp_path, monkeypatch):
    render_section_ids(write_finished_workdir(tmp_path, "pose"))
    add_discovered_lexicon(tmp_path, has_bank=False)
    embedded_counts = []
    for limit in 0, 20_000, 10**6:
        monkeypatch.setattr(sign_catalog, "MAX_EMBEDDED_BYTES", limit)
        render_section_ids(tmp_path)
        html = (tmp_path / "exp/report.html").read_text("utf-8").partition('id="signs"')[2]
        entries = json.loads(text := re.search('application/json">(.*)</script>', html)[1])
        assert len(text.encode()) <= limit + len(",null") * len(entries) + 1
        assert html.count('type="radio"') == len(entries) == 4
        assert html.count("not embedded") == entries.count(None)
        embedded_counts.append(len(entries) - entries.count(None))
    assert 0 == embedded_counts[0] < embedded_counts[1] < embedded_counts[2] == 4


def test_selected_cuts_are_distinct_and_include_the_least_certain():
    rng = np.random.default_rng(0)
    for sign_count in rng.integers(1, 12, 200):
        signs = [
            SignInstance(
                str(n), str(rng.integers(3)), "A", 0, rng.integers(1, 20), int(rng.integers(4)) / 3,
                "outlier" if rng.random() < 0.2 else "aligned",
            )
            for n in range(sign_count)
        ]  # fmt: skip
        cuts = sign_catalog.select_cuts(signs)
        assert 0 < len({sign.id for sign, _ in cuts}) == len(cuts) <= 6
        assert all((sign.kind == "outlier") == (label == "outlier") for sign, label in cuts)
        assert min(s.confidence for s, _ in cuts) == min(s.confidence for s in signs)
        assert any(label == "typical" for _, label in cuts) == any(
            s.kind == "aligned" for s in signs
        )


def test_dictionary_signs_are_read_from_their_own_store(tmp_path):
    write_finished_workdir(tmp_path, "pose")
    variant = SignInstance("variant", "", "SNOW", 0, 9, 1, "dictionary")
    signs = [*read_signs(tmp_path / "dump/bank"), variant]
    write_bank(tmp_path / "combined", signs, [], {"dictionary": {}})
    write_store(tmp_path / "combined/variants.h5", [variant.id], "pose")
    parents = {"bank": "dump/bank", "dictionary": "combined"}
    settings = ExperimentSettings(task="translation", parents=parents)
    (catalog,) = sign_catalog.build_sign_catalogs(tmp_path, [settings])
    data = DataDirectory(tmp_path / "data")
    sign_catalog.embed_cuts(tmp_path, [catalog], FeatureStore(data.get_store_path("train")), data)
    (entry,) = (entry for entry in catalog.entries if entry.gloss == "SNOW")
    assert [(cut["label"], cut["frames"]) for cut in entry.player_data["cuts"]] == [
        ("dictionary", 9)
    ]
