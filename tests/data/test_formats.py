import gzip
import os
import struct
import zlib

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import tifffile
from PIL import Image, ImageOps

import deeppre
from deeppre.data import as_dataset, open_data, spool
from deeppre.errors import UsageError

IMAGES = np.random.default_rng(0).integers(0, 256, (11, 5, 6), np.uint8)
TABLE, LABELS = IMAGES.reshape(11, 30), np.arange(11, dtype=np.uint8) % 3
NAMES = ["ab", "cd", "e"] * 3 + ["f", "g"]


def write_v73(path, arrays):
    """The layout that MATLAB writes: reversed axes, a class on everything, the contents of cells under #refs#."""

    def store(group, name, value):
        if isinstance(value, dict):
            node, kind = group.create_group(name), "struct"
            for field, content in value.items():
                store(node, field, content)
        elif scipy.sparse.issparse(value):
            node, kind, value = group.create_group(name), "double", value.tocsc()
            node.update({"data": value.data, "ir": value.indices.astype("u8"), "jc": value.indptr.astype("u8")})
            node.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
        elif isinstance(value, str):
            node, kind = group.create_dataset(name, data=[[ord(letter)] for letter in value], dtype="u2"), "char"
        elif value.dtype == object:
            cells = [store(group.require_group("/#refs#"), f"{name}{n}", cell).ref for n, cell in enumerate(value)]
            node, kind = group.create_dataset(name, data=np.array(cells)[:, None], dtype=h5py.ref_dtype), "cell"
        else:
            node = group.create_dataset(name, data=np.atleast_2d(value).T)
            kind = "double" if value.dtype == float else value.dtype.name
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in arrays.items():
            store(file, name, value)


def write_npz(save):
    def write(path, arrays):
        with path.open("wb") as file:
            save(file, **arrays)

    return write


def idx_bytes(array, shape=None):
    code = {"u1": 0x08, "f4": 0x0D}[array.dtype.str[1:]]
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *shape or array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


MATLAB = {
    "v5": scipy.io.savemat,
    "v7": lambda path, arrays: scipy.io.savemat(path, arrays, do_compression=True),
    "v7.3": write_v73,
}
CONTAINERS = MATLAB | {"npz": write_npz(np.savez), "npz-compressed": write_npz(np.savez_compressed)}


def check(path, expected, labels=None, **options):
    with open_data(path, **options) as dataset:
        assert dataset.sample_shape == expected.shape[1:]
        rows = expected.reshape(len(expected), -1)
        np.testing.assert_array_equal(np.asarray(dataset), rows)
        np.testing.assert_array_equal(dataset.read(1, 4), rows[1:4])
        assert labels is None or dataset.labels.tolist() == list(labels)
        return dataset


@pytest.fixture(params=["in memory", "through a temporary file"])
def any_size(request, monkeypatch):
    if request.param != "in memory":
        monkeypatch.setattr(spool, "PIECE_BYTES", 100)
        monkeypatch.setattr(spool, "MAX_RESIDENT_BYTES", 100)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", CONTAINERS)
def test_images_come_out_upright_along_either_axis(tmp_path, any_size, kind, order):
    path = tmp_path / "data.mat"
    CONTAINERS[kind](path, {"x": IMAGES.copy(order), "y": LABELS})
    assert check(path, IMAGES, LABELS, label="y").dtype == np.uint8
    CONTAINERS[kind](path, {"x": np.moveaxis(IMAGES, 0, -1).copy(order), "y": LABELS})
    for hint in {"samples": "last"}, {"width": 30}, {"label": "y"}:
        assert bool(check(path, IMAGES, **hint).notes) == ("samples" not in hint)
    check(path, np.moveaxis(IMAGES, 0, -1), samples="first", width=30)


@pytest.mark.parametrize("kind", CONTAINERS)
def test_several_arrays_are_listed_unless_the_width_picks_one(tmp_path, kind):
    CONTAINERS[kind](path := tmp_path / "data.mat", {"a": TABLE, "b": TABLE[:4, :7]})
    with pytest.raises(UsageError, match=r"a \(11, 30\).*b \(4, 7\).*--key"):
        open_data(path)
    check(path, TABLE, key="a")
    check(path, TABLE[:4, :7], width=7)


@pytest.mark.parametrize("version", MATLAB)
def test_matlab_versions_read_alike(tmp_path, version):
    write, path, small = MATLAB[version], tmp_path / "data.mat", np.array([[1.0, 2, 3], [4, 5, 6]])
    cells = np.array([np.eye(3), np.eye(4)], object)
    write(path, {"X": small, "about": "text", "cells": cells})
    assert check(path, small).dtype == np.float64
    write(path, {"set": {"X": small}})
    check(path, small, key="set/X")
    write(path, {"X": scipy.sparse.csc_matrix(TABLE.T.astype(float)), "names": np.array(NAMES, object)})
    check(path, TABLE.T)
    check(path, TABLE, NAMES, label="names")
    write(path, {"faces": np.moveaxis(IMAGES[:, :, :5], 0, -1)})
    check(path, IMAGES[:, :, :5])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_idx_with_a_file_of_labels(tmp_path, any_size, pack, dtype):
    (tmp_path / "images").write_bytes(pack(idx_bytes(IMAGES.astype(dtype))))
    (tmp_path / "labels").write_bytes(pack(idx_bytes(LABELS)))
    check(tmp_path / "images", IMAGES, LABELS, label=str(tmp_path / "labels"))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_a_sparse_npz(tmp_path, layout):
    scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.coo_matrix(TABLE).asformat(layout))
    check(tmp_path / "x.npz", TABLE)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")])
def test_libsvm_files_share_the_widest_width(tmp_path, pack):
    (tmp_path / "train").write_bytes(pack(b"+1 1:0.5 3:-2e1 \n-1\n2 2:1 # a remark\n"))
    (tmp_path / "test").write_bytes(pack(b"1 1:4\n"))
    rows = np.array([[4, 0, 0], [0.5, 0, -20], [0, 0, 0], [0, 1, 0]])
    check(tmp_path / "train", rows[1:], [1, -1, 2])
    check([tmp_path / "test", tmp_path / "train"], rows, [1, 1, -1, 2])


def test_a_folder_of_images_is_labelled_by_its_folders(tmp_path, any_size):
    for number, image in enumerate(IMAGES):
        (tmp_path / "ab"[number > 4]).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / "ab"[number > 4] / f"{number:02}.png")
    (tmp_path / "README").write_text("digits")
    assert check(tmp_path, IMAGES, "aaaaabbbbbb").dtype == np.uint8
    check(sorted(tmp_path.glob("a/*")), IMAGES[:5])
    Image.fromarray(IMAGES[0].T).save(tmp_path / "odd.png")
    with pytest.raises(UsageError, match=r"odd\.png has \(6, 5\).*deeppre patches"):
        open_data(tmp_path)


def save_images(root, *names):
    for name, image in zip(names, IMAGES, strict=False):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / name)


def test_linked_folders_are_read_once_and_cycles_end(tmp_path):
    save_images(tmp_path, "store/cats/1.png", "store/cats/2.png", "set/b/1.png", "set/b-2/1.png", "store/other.png")
    links = {"set/a": "store/cats", "set/a2": "store/cats", "set/also_b": "set/b", "set/b/back": "set", "set/up": ""}
    for link, target in (links | {"store/cats/up": "store", "store/cats/set": "set"}).items():
        (tmp_path / link).symlink_to(tmp_path / target)
    check(tmp_path / "set", IMAGES[:4], ["a", "a", "b", "b-2"])
    (tmp_path / "set/dogs").symlink_to(tmp_path / "unmounted")
    with pytest.raises(UsageError, match=r"dogs is a link to .*unmounted"):
        open_data(tmp_path / "set")


def test_a_subfolder_that_cannot_be_read_is_refused(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):  # The superuser may read anything.
        if path.endswith(("private", "lost+found")):
            raise PermissionError(13, "Permission denied")
        return real(path)

    save_images(tmp_path, "1.png", "2.png", "lost+found/3.png")
    with monkeypatch.context() as patched:
        patched.setattr(os, "scandir", scandir)
        check(tmp_path, IMAGES[:2])
        (tmp_path / "private").mkdir()
        with pytest.raises(UsageError, match=r"private cannot be read \(Permission denied"):
            open_data(tmp_path)


def test_images_are_samples_if_they_all_fit_the_first_width(tmp_path):
    def trained_on(width):
        stack = deeppre.Stack([width, 2], max_steps=1, engine="reference").fit(tmp_path)
        return "patches" if stack.preparation_ else stack.sample_shape_

    save_images(tmp_path, *(f"{number}.png" for number in range(5)))
    assert [trained_on(30), trained_on(16)] == [(5, 6), "patches"]
    Image.fromarray(IMAGES[0]).convert("RGB").save(tmp_path / "5.png")
    assert trained_on(90) == trained_on(None) == (5, 6, 3)


DEEP = np.random.default_rng(0).integers(0, 2**16, (2, 5, 6, 3), np.uint16)


def deep_png(pixels):
    header = struct.pack(">IIBBBBB", 6, 5, 16, 2, 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels))
    chunks = b"IHDR" + header, b"IDAT" + lines, b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)


DEEP_FORMATS = {
    "png": lambda path, pixels: path.write_bytes(deep_png(pixels)),
    "tiff": tifffile.imwrite,
    "deflated": lambda path, pixels: tifffile.imwrite(path, pixels, compression="zlib"),
    "planar": lambda path, pixels: tifffile.imwrite(path, pixels.transpose(2, 0, 1), photometric="rgb", planarconfig=2),
}


@pytest.mark.parametrize("kind", DEEP_FORMATS)
def test_colour_keeps_its_16_bits(tmp_path, kind):
    for number, pixels in enumerate(DEEP):
        DEEP_FORMATS[kind](tmp_path / str(number), pixels)
    assert check(tmp_path, DEEP).dtype == np.uint16


def test_16_bits_that_cannot_be_kept_get_a_warning(tmp_path):
    for number, pixels in enumerate(DEEP):
        (tmp_path / f"{number}.ppm").write_bytes(b"P6 6 5 65535\n" + pixels.astype(">u2").tobytes())
    with pytest.warns(UserWarning, match="16 bits are read at 8"):
        check(tmp_path, np.rint(DEEP / 257))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_images_are_turned_as_pillow_turns_others(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(IMAGES[0]).save(tmp_path / "0.png", exif=exif)
    tifffile.imwrite(tmp_path / "1.tif", IMAGES[0] * np.uint16(257), extratags=[(0x0112, "H", 1, orientation)])
    with Image.open(tmp_path / "0.png") as image:
        check(tmp_path, np.stack([ImageOps.exif_transpose(image)] * 2) * np.uint16(257))


def test_a_tiff_without_its_last_pages_is_refused(tmp_path):
    tifffile.imwrite(path := tmp_path / "stack.tif", IMAGES.astype("f4"))
    check(path, IMAGES)
    path.write_bytes(path.read_bytes()[:-600])
    with pytest.raises(UsageError, match=r"stack\.tif cannot be read"):
        open_data(path)


def test_large_images_keep_their_order_on_several_threads(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (12, 150, 150), np.uint8)
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number:02}.png")
    check(tmp_path, images)


def test_later_images_may_bring_pages_colour_and_depth(tmp_path, any_size):
    grey = list(map(Image.fromarray, IMAGES))
    for number in range(3):
        grey[number].save(tmp_path / f"{number}.png")
    grey[3].save(tmp_path / "3.tif", append_images=grey[4:9], save_all=True)
    (tmp_path / "4.txt").write_text("not an image")
    check(tmp_path, IMAGES[:9])
    grey[9].convert("RGB").save(tmp_path / "5.png")
    Image.fromarray(IMAGES[10] * np.uint16(257)).save(tmp_path / "6.png")
    assert check(tmp_path, np.stack([IMAGES * np.uint16(257)] * 3, -1)).dtype == np.uint16


@pytest.mark.parametrize("length", [0, 20, 60])
def test_a_damaged_image_among_many_is_named(tmp_path, length):
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"{number:02}.png")
    (tmp_path / "04.png").write_bytes((tmp_path / "04.png").read_bytes()[:length])
    with pytest.raises(UsageError, match=r"04\.png cannot be read as an image"):
        open_data(tmp_path)


@pytest.mark.parametrize("block", [512, 2**17])
def test_hdf5_is_recognised_behind_a_users_text(tmp_path, block):
    with h5py.File(tmp_path / "x", "w", userblock_size=block) as file:
        file["x"] = IMAGES
    with (tmp_path / "x").open("r+b") as file:
        file.write(b"1,2\n" * (block // 4))
    check(tmp_path / "x", IMAGES)


def test_an_exported_model_is_not_taken_for_data(tmp_path):
    model = deeppre.Stack([30, 4], n_iter=1, engine="reference").fit(TABLE)
    for name in "m.npz", "m.mat", "m.safetensors":
        model.export(tmp_path / name)
        with pytest.raises(UsageError, match="model, not data"):
            open_data(tmp_path / name, width=30)
    assert open_data(tmp_path / "m.npz", key="weights1").shape == (30, 4)


def test_several_files_are_one_set(tmp_path):
    paths, label_files = [tmp_path / "a.npy", tmp_path / "b.npz"], [tmp_path / "a.txt", tmp_path / "labels.npy"]
    np.save(paths[0], IMAGES[:2])
    np.savez(paths[1], IMAGES[2:])
    np.savetxt(label_files[0], LABELS[:2], "%d")
    np.save(label_files[1], LABELS[2:])
    check(paths, IMAGES, LABELS, label=label_files)
    with as_dataset(paths) as dataset:
        assert dataset.shape == TABLE.shape
    with pytest.raises(UsageError, match=r"labels\.npy have shape \(9,\)"):
        open_data(paths, label=label_files[::-1])
    np.savez(paths[1], IMAGES[:, 1:])
    with pytest.raises(UsageError, match=r"\(5, 6\).*b\.npz.*\(4, 6\)"):
        open_data(paths)


@pytest.mark.parametrize("kind", [*CONTAINERS, "idx", "idx.gz"])
def test_a_file_cut_anywhere_is_refused_by_name(tmp_path, kind):
    path = tmp_path / "cut.mat"
    if kind in CONTAINERS:
        CONTAINERS[kind](path, {"x": IMAGES, "y": LABELS})
    else:
        path.write_bytes((gzip.compress if kind == "idx.gz" else bytes)(idx_bytes(IMAGES)))
    whole = path.read_bytes()
    for length in 0, 11, 140, len(whole) // 2, len(whole) - 5:
        path.write_bytes(whole[:length])
        with pytest.raises(UsageError, match=r"cut\.mat"):
            open_data(path)


def test_headers_that_claim_too_much_are_refused(tmp_path):
    huge = (2**31, 1000, 1000)
    (tmp_path / "idx").write_bytes(idx_bytes(IMAGES, huge))
    (tmp_path / "idx.gz").write_bytes(gzip.compress(idx_bytes(IMAGES, huge)))
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": huge})
    for name, chunks in ("plain.h5", None), ("chunked.h5", (1, 10, 10)):
        with h5py.File(tmp_path / name, "w") as file:
            array = file.create_dataset("x", huge, "f4", chunks=chunks)
            if chunks:
                array[0, 0, 0] = 1
    scipy.sparse.save_npz(tmp_path / "wide.npz", scipy.sparse.csr_matrix((2, 10**13)))
    scipy.io.savemat(tmp_path / "x.mat", {"x": TABLE})
    forged = (tmp_path / "x.mat").read_bytes().replace(struct.pack("=2i", 11, 30), struct.pack("=2i", 2**30, 2**30))
    (tmp_path / "x.mat").write_bytes(forged)
    for path in tmp_path.iterdir():
        with pytest.raises(UsageError, match=f"{path.name}.* claims"):
            open_data(path)


def test_a_sparse_index_outside_the_matrix_is_refused(tmp_path):
    np.savez(tmp_path / "x.npz", format="csr", shape=[1, 2], data=[1.0], indices=[10**6], indptr=[0, 1])
    with pytest.raises(UsageError, match=r"x\.npz .*damaged"):
        open_data(tmp_path / "x.npz")


def test_gzipped_chunks_that_were_never_written_hold_the_fill_value(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", IMAGES.shape, "u1", chunks=(4, 5, 6), compression="gzip", fillvalue=7)[4:] = IMAGES[4:]
    dataset = check(tmp_path / "x.h5", np.concatenate([np.full((4, 5, 6), 7), IMAGES[4:]]))
    assert "1 of the 3 chunks" in dataset.notes[0]


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_libsvm_takes_any_line_ends(tmp_path, end):
    (path := tmp_path / "rows").write_bytes(f"1 1:0.5{end}-1 2:3{end}".encode())
    dataset = open_data(path)
    assert (np.asarray(dataset).tolist(), dataset.labels.tolist()) == ([[0.5, 0], [0, 3]], [1, -1])
