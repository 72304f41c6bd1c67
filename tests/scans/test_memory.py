"""Read-ahead is bounded in bytes, and a fault of the machine is never blamed on a scan."""

import errno
import threading

import imagecodecs
import pytest
from pydicom import uid

from ctmil.errors import MachineError
from ctmil.runtime.prefetch import prefetch
from ctmil.scans import find_scans, read_scan
from ctmil.scans.limits import memory_granted_by, reserve_memory
from tests.scans import exports as ex

TRUTH = ex.make_truth()


def test_every_reader_asks_for_the_memory_of_its_decoded_pixels(tmp_path):
    ex.zip_folder(
        ex.save_all(ex.datasets(TRUTH), tmp_path / "a", uid.JPEG2000Lossless), tmp_path / "b.zip"
    )
    ex.save_nifti(TRUTH, tmp_path / "c.nii.gz")
    ex.save_itk(TRUTH, tmp_path / "d.mha", compress=True)
    ex.save_images(TRUTH.hu.clip(0, 255).astype("u1"), tmp_path / "e")
    asked = []
    with memory_granted_by(asked.append):
        for source in find_scans(tmp_path):
            source.read()
    assert asked == [2 * TRUTH.hu.nbytes] * 5


@pytest.mark.parametrize(("voxels", "together"), [(25, 4), (40, 2), (5000, 1)])
def test_as_many_scans_are_read_at_once_as_fit(voxels, together):
    """Reads finish only in full groups, and a further one gets a moment in which to join them."""
    group, inside, counts = threading.Barrier(together, timeout=30), set(), []
    too_many = threading.Event()

    def read(number):
        reserve_memory(voxels)
        inside.add(number)
        counts.append(len(inside))
        if len(inside) > together:
            too_many.set()
        group.wait()
        too_many.wait(0.03)
        inside.remove(number)
        return number

    assert list(prefetch(read, range(8), ahead=6, max_bytes=400)) == list(range(8))
    assert max(counts) == together


def test_a_failure_ends_the_reads_that_wait_for_memory():
    decoded = []

    def read(number):
        reserve_memory(1000)
        decoded.append(number)
        raise ValueError(number)

    with pytest.raises(ValueError, match="0"):
        list(prefetch(read, range(9), ahead=4, max_bytes=1))
    assert decoded == [0]


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (MemoryError(), MemoryError),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), MemoryError),
        (OSError(errno.EMFILE, "Too many open files"), MachineError),
    ],
)
def test_a_fault_of_the_machine_passes_through_the_decoder(tmp_path, monkeypatch, fault, raised):
    def fail(frame):
        raise fault

    ex.save_all(ex.datasets(TRUTH), tmp_path, uid.JPEGLosslessSV1)
    monkeypatch.setattr(imagecodecs, "jpeg8_decode", fail)
    with pytest.raises(raised):
        read_scan(tmp_path)


def test_a_thread_that_cannot_start_is_no_fault_of_the_scan(tmp_path, monkeypatch):
    def fail(thread):
        raise RuntimeError("can't start new thread")

    ex.save_all(ex.datasets(ex.make_truth(shape=(8, 8, 8))), tmp_path)
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)
    monkeypatch.setattr(threading.Thread, "start", fail)
    with pytest.raises(MachineError, match="thread"):
        read_scan(tmp_path)
