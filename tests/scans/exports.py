"""Writes one known volume in the ways that scanners and converters do, without ctmil's help."""

import shutil
from copy import deepcopy
from dataclasses import dataclass

import imagecodecs
import nibabel
import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, dcmwrite, uid
from pydicom.encaps import encapsulate
from scipy.spatial.transform import Rotation

PATIENT_ID, PATIENT_NAME, BIRTH_DATE = "MRN73914", "Quillfeather^Ada", "19470311"
ROOT_UID = "1.2.826.0.1.3680043.8.498"
PLAIN = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
]
ENCODERS = {
    uid.JPEGLosslessSV1: lambda a: imagecodecs.jpeg8_encode(
        a.view("u2"), lossless=True, predictor=1, bitspersample=16
    ),
    uid.JPEGLossless: lambda a: imagecodecs.jpeg8_encode(
        a.view("u2"), lossless=True, predictor=6, bitspersample=16
    ),
    uid.JPEGLSLossless: lambda a: imagecodecs.jpegls_encode(a.view("u2")),
    uid.JPEG2000Lossless: lambda a: imagecodecs.jpeg2k_encode(
        a, codecformat="j2k", reversible=True
    ),
    uid.HTJ2KLossless: lambda a: imagecodecs.htj2k_encode(a, reversible=True),
}
SYNTAXES = [*PLAIN, *ENCODERS, uid.RLELossless]


@dataclass(frozen=True)
class Truth:
    """Voxel [i, j, k] lies at `origin + [i, j, k] @ steps`, in LPS."""

    hu: np.ndarray
    origin: np.ndarray
    steps: np.ndarray

    def flipped(self, axis):
        steps = self.steps.copy()
        steps[axis] *= -1
        origin = self.origin + self.steps[axis] * (self.hu.shape[axis] - 1)
        return Truth(np.flip(self.hu, axis), origin, steps)

    def transposed(self, axes):
        return Truth(self.hu.transpose(axes), self.origin, self.steps[list(axes)])

    def scrambled(self, rng, *, keep_slices=True):
        """The same voxels in the same places, stored in another order."""
        truth = self.transposed(
            [0, *rng.permutation([1, 2])] if keep_slices else rng.permutation(3)
        )
        for axis in np.flatnonzero(rng.random(3) < 0.5):
            truth = truth.flipped(axis)
        return truth


def make_truth(seed=0, shape=(6, 20, 24), tilt_deg=0.0, turn_deg=0.0):
    rng = np.random.default_rng(seed)
    hu = rng.integers(-200, 1500, shape).astype(np.int16)
    hu[:, :3] = -1000
    rotation = Rotation.from_euler("xz", [tilt_deg, turn_deg], degrees=True)
    steps = np.array([[0, 0, 3.0], rotation.apply([0, 0.9, 0]), rotation.apply([0.7, 0, 0])])
    return Truth(hu, rng.uniform(-200, 200, 3).round(2), steps)


def decimals(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def datasets(truth, *, series=1, study=1, signed=False, slope=1.0, intercept=-1024.0, **changes):
    spacing = np.linalg.norm(truth.steps[1:], axis=1)
    result = []
    for index, image in enumerate(truth.hu):
        ds = Dataset()
        ds.SOPClassUID, ds.Modality = uid.CTImageStorage, "CT"
        ds.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
        ds.PatientID, ds.PatientName, ds.PatientBirthDate = PATIENT_ID, PATIENT_NAME, BIRTH_DATE
        ds.StudyInstanceUID = f"{ROOT_UID}.{study}"
        ds.FrameOfReferenceUID = f"{ROOT_UID}.{study}.0"
        ds.SeriesInstanceUID = f"{ROOT_UID}.{study}.{series}"
        ds.SOPInstanceUID = f"{ROOT_UID}.{study}.{series}.{index + 1}"
        ds.SeriesNumber, ds.InstanceNumber, ds.AcquisitionNumber = series, index + 1, 1
        ds.SeriesDescription, ds.SliceThickness = "Head", 3
        ds.ImagePositionPatient = decimals(truth.origin + index * truth.steps[0])
        ds.ImageOrientationPatient = decimals((truth.steps[1:] / spacing[:, None])[::-1])
        ds.PixelSpacing = decimals(spacing)
        ds.Rows, ds.Columns = image.shape
        ds.SamplesPerPixel, ds.PhotometricInterpretation = 1, "MONOCHROME2"
        ds.BitsAllocated, ds.BitsStored, ds.HighBit, ds.PixelRepresentation = (
            16,
            16,
            15,
            int(signed),
        )
        ds.RescaleSlope, ds.RescaleIntercept = slope, intercept
        ds.PixelData = np.rint((image - intercept) / slope).astype("i4").astype("<u2").tobytes()
        ds.update(changes)
        result.append(ds)
    return result


def _item(source, *keywords):
    item = Dataset()
    for keyword in keywords:
        item.add(source[keyword])
    return [item]


def multiframe(slices):
    ds, shared = deepcopy(slices[0]), Dataset()
    ds.SOPClassUID, ds.NumberOfFrames = uid.EnhancedCTImageStorage, len(slices)
    shared.PlaneOrientationSequence = _item(ds, "ImageOrientationPatient")
    shared.PixelMeasuresSequence = _item(ds, "PixelSpacing", "SliceThickness")
    ds.SharedFunctionalGroupsSequence, ds.PerFrameFunctionalGroupsSequence = [shared], []
    for one in slices:
        frame = Dataset()
        frame.PlanePositionSequence = _item(one, "ImagePositionPatient")
        frame.PixelValueTransformationSequence = _item(one, "RescaleSlope", "RescaleIntercept")
        ds.PerFrameFunctionalGroupsSequence.append(frame)
    del ds.ImagePositionPatient, ds.ImageOrientationPatient, ds.PixelSpacing, ds.SliceThickness
    del ds.RescaleSlope, ds.RescaleIntercept
    ds.PixelData = b"".join(one.PixelData for one in slices)
    return ds


def save(ds, path, syntax=uid.ExplicitVRLittleEndian, *, bare=False, fragments=1):
    ds = deepcopy(ds)
    path.parent.mkdir(parents=True, exist_ok=True)
    if bare:
        dcmwrite(path, ds, implicit_vr=syntax.is_implicit_VR, little_endian=True)
        return path
    ds.file_meta = FileMetaDataset()
    ds.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if syntax in ENCODERS:
        frames = np.frombuffer(ds.PixelData, "i2" if ds.PixelRepresentation else "u2")
        encoded = [ENCODERS[syntax](frame) for frame in frames.reshape(-1, ds.Rows, ds.Columns)]
        ds.PixelData = encapsulate(encoded, fragments, has_bot=fragments == 1)
        ds["PixelData"].VR = "OB"
    elif syntax == uid.RLELossless:
        ds.compress(syntax, encoding_plugin="pydicom", generate_instance_uid=False)
    elif syntax == uid.ExplicitVRBigEndian:
        ds.PixelData = np.frombuffer(ds.PixelData, "<u2").byteswap().tobytes()
    ds.file_meta.TransferSyntaxUID = syntax
    dcmwrite(path, ds, enforce_file_format=True)
    return path


def save_all(slices, folder, syntax=uid.ExplicitVRLittleEndian, name="{}.dcm", **options):
    for number, ds in enumerate(slices, 1):
        save(ds, folder / name.format(number), syntax, **options)
    return folder


def nifti_image(truth, dtype=np.int16, kind=nibabel.Nifti1Image):
    affine = np.eye(4)
    affine[:3] = np.column_stack([*truth.steps, truth.origin]) * [[-1], [-1], [1]]
    return kind(truth.hu.astype(dtype), affine)


def save_nifti(truth, path, dtype=np.int16):
    path.parent.mkdir(parents=True, exist_ok=True)
    nifti_image(truth, dtype).to_filename(path)
    return path


def grey_volume(seed=0, slices=4):
    return np.random.default_rng(seed).integers(0, 256, (slices, 16, 20), np.uint8)


def save_images(volume, folder, name="{}.png", start=1):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(volume, start):
        Image.fromarray(image).save(folder / name.format(number))
    return folder


def assert_is(scan, truth):
    """`truth` is in canonical order."""
    np.testing.assert_array_equal(scan.pixels, truth.hu)
    voxels = np.argwhere(np.ones(truth.hu.shape))[::37]
    expected = truth.origin + voxels @ truth.steps
    np.testing.assert_allclose(scan.geometry.to_lps(*voxels.T), expected, atol=2e-3)


def body(seed=0, slices=4, side=48):
    """A round body in a ring of bone, with noise and a blurred edge, in air."""
    y, x = np.indices((side, side)) - (side - 1) / 2
    radius = np.hypot(y, x) / side
    image = np.interp(radius, [0.27, 0.28, 0.31, 0.32, 0.36], [35, 1000, 1000, 40, -1000])
    noise = np.random.default_rng(seed).normal(0, 5, (slices, side, side))
    hu = np.maximum(image + noise, -1024).round().astype(np.int16)
    return Truth(hu, np.array([-50.0, -60, 10]), np.array([[0, 0, 3.0], [0, 2, 0], [2, 0, 0]]))


def save_itk(truth, path, *, compress=False):
    """Writes NRRD or MetaImage with SimpleITK."""
    import SimpleITK

    image = SimpleITK.GetImageFromArray(np.ascontiguousarray(truth.hu))
    spacing = np.linalg.norm(truth.steps, axis=1)
    image.SetSpacing(spacing[::-1].tolist())
    image.SetDirection((truth.steps / spacing[:, None])[::-1].T.ravel().tolist())
    image.SetOrigin(truth.origin.tolist())
    path.parent.mkdir(parents=True, exist_ok=True)
    SimpleITK.WriteImage(image, str(path), compress)
    return path


def zip_folder(folder, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.make_archive(str(path.with_suffix("")), "zip", folder)
    return path
