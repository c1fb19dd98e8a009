"""Tests of `archives` and `domainbed`, against a server on the loopback interface."""

import errno
import http.server
import io
import json
import shutil
import tarfile
import threading
import zipfile

import numpy as np
import pytest
from helpers import make_image, run_cli, write_image_tree

import dre_jax as dj
from dre_jax.data.benchmarks import archives, domainbed

IMAGES_PATH, ANNOTATIONS_PATH = "/eccv_18_all_images_sm.tar.gz", "/eccv_18_annotations.tar.gz"
CATEGORIES = [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}]


def make_tar(files):
    """Returns a gzipped tar archive. A `str` value in `files` is the target of a symlink."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def encode_jpeg(seed):
    buffer = io.BytesIO()
    make_image(seed).save(buffer, "jpeg")
    return buffer.getvalue()


def make_image_record(index, location):
    return {
        "id": str(index),
        "file_name": f"{index}.jpg",
        "location": location,
        "seq_id": f"burst_{index // 2}",
        "height": 1494,
        "width": 2048,
    }


def encode_annotations(images, annotations):
    content = {"images": images, "annotations": annotations, "categories": CATEGORIES}
    return json.dumps(content).encode()


def make_terra_archives():
    """Four bursts of two frames at each of three locations, in two annotation files."""
    images = [make_image_record(index, (38, 43, 33)[index // 8]) for index in range(24)]
    annotation_files = {
        f"eccv_18_annotation_files/{name}_annotations.json": encode_annotations(
            subset,
            [
                {"image_id": image["id"], "category_id": index % 2, "bbox": [0, 0, 512, 747]}
                for index, image in enumerate(subset)
            ],
        )
        for name, subset in {"train": images[::2], "cis_val": images[1::2]}.items()
    }
    frames = {f"eccv_18_all_images_sm/{index}.jpg": encode_jpeg(index) for index in range(24)}
    return {ANNOTATIONS_PATH: make_tar(annotation_files), IMAGES_PATH: make_tar(frames)}


TERRA_ARCHIVES = make_terra_archives()


@pytest.fixture
def server(own_cache, monkeypatch):
    """Serves `server.files`. A value is a body, or a tuple of a body and its Content-Length."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if (response := http_server.files.get(self.path)) is None:
                return self.send_error(404)
            body, length = response if isinstance(response, tuple) else (response, len(response))
            self.send_response(200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.files = TERRA_ARCHIVES
        http_server.url = f"http://127.0.0.1:{http_server.server_port}/"
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield http_server
        http_server.shutdown()


def read_terra(server, root=""):
    return domainbed.read_terra(str(root), 16, url=server.url)


def test_terra_config_downloads_data(server):
    settings = {"data.url": server.url, "data.test_domain": "location_43", "data.image_size": 16}
    output = run_cli("check", "--config=terra", **settings)
    assert "Downloading 6.5 GB from" in output
    assert "8 held out in location_43" in output
    assert "differ from the published" in output


def test_terra_selects_published_locations_and_groups_bursts(server):
    data = read_terra(server)
    assert data.domain_names == ("location_38", "location_43")
    assert np.bincount(data.groups).tolist() == [2] * 8


def test_terra_is_downloaded_once(server):
    expected = read_terra(server).fingerprint
    server.files = {}
    assert read_terra(server).fingerprint == expected


@pytest.mark.parametrize("root", ["local", f"local{IMAGES_PATH}"])
def test_local_terra_archives_equal_download(server, tmp_path, root):
    expected = read_terra(server).fingerprint
    server.files = {}
    (tmp_path / "local").mkdir()
    for path, content in TERRA_ARCHIVES.items():
        (tmp_path / f"local{path}").write_bytes(content)
    assert read_terra(server, tmp_path / root).fingerprint == expected


def test_real_terra_annotations_load(server, shared_data):
    content = (shared_data / "camera_traps/cis_val_annotations.json").read_bytes()
    images = [
        image for image in json.loads(content)["images"] if image["location"] in (38, 43, 46, 100)
    ]
    frame = encode_jpeg(0)
    file_names = {
        image["file_name"]
        for location in (38, 43, 46, 100)
        for image in [image for image in images if image["location"] == location][:20]
    }
    server.files = {
        ANNOTATIONS_PATH: make_tar({"cis_val_annotations.json": content}),
        IMAGES_PATH: make_tar(dict.fromkeys(file_names, frame)),
    }
    data = read_terra(server)
    assert "location_38" in data.domain_names
    assert 0 < data.read_masks(data.rows).mean() < 0.5


def test_terra_box_is_rescaled_from_full_frame(server):
    annotations = [
        {"image_id": "0", "category_id": 0, "bbox": [1024, 0, 512, 747]},
        {"image_id": "0", "category_id": 1},
    ]
    content = encode_annotations([make_image_record(0, 38)], annotations)
    server.files = {
        ANNOTATIONS_PATH: make_tar({"train_annotations.json": content}),
        IMAGES_PATH: make_tar({"0.jpg": encode_jpeg(0)}),
    }
    data = read_terra(server)
    expected = np.zeros((2, 16, 16), bool)
    expected[0, :8, 8:12] = True
    assert data.classes == ("cat", "dog")
    np.testing.assert_array_equal(data.read_masks(data.rows), expected)


IMAGE_ARCHIVE = TERRA_ARCHIVES[IMAGES_PATH]
FAILURES = {
    "not found": (None, r"failed \(HTTP 404\)"),
    "web page": (b"<!DOCTYPE html><p>Quota exceeded", "is a web page"),
    "truncated download": ((IMAGE_ARCHIVE[:500], len(IMAGE_ARCHIVE)), "was truncated"),
    "truncated archive": (IMAGE_ARCHIVE[: len(IMAGE_ARCHIVE) // 2], "is truncated"),
    "parent path": (make_tar({"../../escaped": b"x"}), "outside its directory"),
    "symlink": (
        make_tar({"images/out": "../../..", "images/out/escaped": b"x"}),
        "outside its directory|none of the expected",
    ),
    "full disk": (IMAGE_ARCHIVE, "is full"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_failed_download_is_reported_and_can_be_retried(server, tmp_path, monkeypatch, failure):
    response, message = FAILURES[failure]
    server.files = {**TERRA_ARCHIVES, IMAGES_PATH: response}
    makefile = tarfile.TarFile.makefile

    def extract_until_disk_is_full(self, member, path):
        makefile(self, member, path)
        if path.endswith(".jpg"):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(dj.UserError, match=message):
        if failure == "full disk":
            patch.setattr(tarfile.TarFile, "makefile", extract_until_disk_is_full)
        read_terra(server)
    for pattern in ("*.jpg", "archive", "escaped"):
        assert not list(tmp_path.rglob(pattern))
    server.files = TERRA_ARCHIVES
    assert len(read_terra(server)) == 16


def test_partial_download_is_discarded(server, own_cache):
    staging_directory = own_cache / "data/terra/.eccv_18_all_images_sm.partial"
    (staging_directory / "content").mkdir(parents=True)
    (staging_directory / "archive").write_bytes(IMAGE_ARCHIVE[:999])
    assert len(read_terra(server)) == 16
    assert not staging_directory.exists()


def test_terra_reads_domainbed_directory(server, tmp_path):
    write_image_tree(tmp_path / "root/terra_incognita", ("location_38", "location_100"))
    data = read_terra(server, tmp_path / "root")
    assert len(data) == 20
    assert "no burst ids" in data.notes[0]


def test_terra_rejects_unrelated_directory(server, tmp_path):
    with pytest.raises(dj.UserError, match="neither location_"):
        read_terra(server, write_image_tree(tmp_path / "unrelated"))


@pytest.mark.parametrize("is_local", [False, True])
def test_pacs_reads_zip_archive(server, tmp_path, is_local):
    write_image_tree(tmp_path / "kfold", domainbed.PACS.counts)
    shutil.make_archive(tmp_path / "PACS", "zip", tmp_path, "kfold")
    server.files = {} if is_local else {"/": (tmp_path / "PACS.zip").read_bytes()}
    root = str(tmp_path / "PACS.zip") if is_local else ""
    data = domainbed.read_benchmark(domainbed.PACS, root, 16, url=server.url)
    assert len(data) == 40
    assert "sketch 10) differ from the published" in data.notes[0]


@pytest.mark.parametrize("name", ["parent_path.zip", "symlink.tgz"])
def test_archive_member_outside_directory_is_rejected(tmp_path, own_cache, name):
    with zipfile.ZipFile(tmp_path / "parent_path.zip", "w") as archive:
        archive.writestr("../escaped", "x")
    (tmp_path / "symlink.tgz").write_bytes(make_tar({"out": "../..", "out/escaped": b"x"}))
    with pytest.raises(dj.UserError, match="outside its directory"):
        archives.unpack_archive(tmp_path / name)
    assert not list(tmp_path.rglob("escaped"))


def test_oversized_archive_is_rejected(tmp_path, own_cache):
    member = tarfile.TarInfo("oversized")
    member.size = 10**12
    (tmp_path / "oversized.tar").write_bytes(member.tobuf())
    with pytest.raises(dj.UserError, match="more than 200 GB"):
        archives.unpack_archive(tmp_path / "oversized.tar")
