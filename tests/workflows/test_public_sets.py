"""The commands of docs/papers.md, on small imitations of the sets' folders, headers and tables."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydicom import FileMetaDataset, config, uid

from ctmil.cohort import read_labels
from ctmil.config.loading import changed
from ctmil.config.settings import Settings
from ctmil.networks import encoder, trunks
from ctmil.workflows.ingest.survey import gather
from tests.pages import follow
from tests.scans.exports import datasets, make_truth
from tests.tiny import TINY, write_table

SHORT = TINY | {
    "preprocessing.size": 32,
    "training.epochs": 1,
    "training.steps_per_epoch": 1,
    "validation.folds": 2,
    "validation.members": 1,
    "network.width": 16,
    "network.lstm_width": 8,
}
KINDS = ("epidural", "intraparenchymal", "intraventricular", "subarachnoid", "subdural")


@pytest.fixture(autouse=True)
def small_trunks_in_an_empty_folder(tmp_path, monkeypatch):
    def tiny(name, weights, side, blueprint):
        return trunks.build_trunk("test_resnet", "random", side)

    # A grid's own trunks cannot be overridden by a setting.
    monkeypatch.setattr(encoder, "build_trunk", tiny)
    monkeypatch.chdir(tmp_path)


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.preamble = bytes(128)
    dataset.save_as(path)


def write_stack(folder, rng, names):
    folder.mkdir(parents=True)
    for name in names:
        grey = Image.fromarray(rng.integers(256, size=(32, 32), dtype=np.uint8))
        grey.convert("RGB").save(folder / name)


def write_rsna(rng):
    """Returns the kind of bleed, if any, by slice ID, for the studies that can be read."""
    truth, rows = {}, []
    for study in range(10):
        for index, ds in enumerate(datasets(make_truth(study, (3, 32, 32)), signed=study % 2)):
            del ds.SOPClassUID, ds.ImageType, ds.SeriesNumber, ds.InstanceNumber, ds.SliceThickness
            del ds.AcquisitionNumber, ds.SeriesDescription, ds.FrameOfReferenceUID
            ds.SOPInstanceUID = name = f"ID_{rng.integers(16**9):09x}"
            ds.PatientID = f"ID_{max(study, 2):08x}"
            ds.StudyInstanceUID, ds.SeriesInstanceUID = f"ID_a{study:09x}", f"ID_b{study:09x}"
            ds.WindowCenter, ds.WindowWidth = ([36, 36], [80, 80]) if study % 2 else (30, 80)
            kind = KINDS[study // 2] if study % 2 and index == 1 else None
            rows += [(f"{name}_{one}", int(one == kind)) for one in KINDS]
            rows += [(f"{name}_any", int(kind is not None))]
            if study > 0:
                truth[name] = kind
            elif index == 1:
                ds.PixelData = ds.PixelData[:500]
            save(ds, Path("rsna/stage_2_train", f"{name}.dcm"))
    table = pd.DataFrame(rows + rows[-6:], columns=["ID", "Label"])
    table.to_csv("rsna/stage_2_train.csv", index=False)
    return truth


def test_rsna():
    rng = np.random.default_rng(0)
    with config.disable_value_validation():
        truth = write_rsna(rng)
    for scan in range(8):
        write_stack(Path("scans", str(scan)), rng, ["0.png", "1.png", "2.png"])
    scans, slices = np.divmod(np.arange(24), 3)
    markers = {"hypodensity": slices == 0}
    markers |= dict.fromkeys(("irregular", "blend", "fluid"), slices == 1)
    write_table("markers.csv", scan=scans, slice=slices, **markers)

    changes = SHORT | {"pretraining.steps": 1, "pretraining.batch_patches": 4}
    follow("papers.md", "RSNA intracranial haemorrhage", changes=changes)

    metrics = json.loads(Path("rsna-encoder/metrics.json").read_text())
    assert (metrics["scans"], metrics["slices"], metrics["slices_left_out"]) == (9, 24, 3)
    assert len(list(Path("patch-tables/runs").glob("*/*/scans.csv"))) == 7 * 3
    labels = pd.read_csv("rsna-run/slices.csv").set_index("sop_instance_uid")["label"]
    assert labels.to_dict() == {name: kind is not None for name, kind in truth.items()}
    assert pd.read_csv("rsna-run/scans.csv")["patient"].nunique() == 8


def write_study(folder, number, patient, *, with_ct=True):
    truth = make_truth(number, (4, 32, 32))
    fused = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "ImageType": ["DERIVED", "SECONDARY"]}
    fused |= {"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB", "PlanarConfiguration": 0}
    fused |= {"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelData": bytes(3 * 32 * 32)}
    pet = {"Modality": "PT", "SOPClassUID": uid.PositronEmissionTomographyImageStorage}
    series = {8: ("ALPHA Range", fused), 9: ("PET WB Corrected", pet)}
    if with_ct:
        series |= {2: ("ThoraxRoutine  8.0.0  B70f", {}), 3: ("ThoraxRoutine  8.0.0  B40f", {})}
    for order, (name, changes) in series.items():
        changes = changes | {"PatientID": patient, "SeriesDescription": name}
        for index, ds in enumerate(datasets(truth, series=order, study=number, **changes), 1):
            save(ds, folder / f"{order}.000000-{name}-{number}0{order}" / f"1-{index:02}.dcm")


def test_lung_pet_ct_dx():
    root = Path("lung/Lung-PET-CT-Dx")
    patients = [f"Lung_Dx-{kind}{number:04}" for number, kind in enumerate("AAAAABGGE", 1)]
    for number, patient in enumerate([*patients, *patients[:2]], 1):
        study = root / patient / f"04-{number:02}-2007-NA-Chest-079{number:02}"
        write_study(study, number, patient, with_ct=number <= 10)
    (root / "LICENSE").write_text("Terms of use")
    for number in range(20, 28):
        write_study(Path("lung/normal", f"n{number}"), number, f"n{number}")

    follow("papers.md", "Lung-PET-CT-Dx", changes=SHORT)

    table = pd.read_csv("lung.csv")
    assert table.loc[table["cancer"], "patient"].tolist() == sorted(patients[:8] + patients[:2])
    settings = changed(Settings(skip_unreadable=True), {"table.labels": ["cancer"]})
    cases = gather(
        Path("lung"), read_labels("lung.csv", settings.table), settings, split=False
    ).cases
    assert len(cases) == 9 + 8
    series = {case.summary.sop_instance_uids[0].split(".")[-2] for case in cases}
    assert series == {"3"}
    scored = pd.read_csv("lung-run/scans.csv")
    assert set(scored["patient"]) == set(table.loc[table["split"] == "test", "patient"])
    assert scored["label"].tolist() == scored["patient"].str.startswith("Lung_Dx").tolist()
    assert len(list(Path("lung-ablation/runs").glob("*/*/scans.csv"))) == 4


def test_cc_ccii():
    rng, rows = np.random.default_rng(0), []
    # Patients and scans are numbered from one range, and only some patients have several scans.
    for patient, label in enumerate(["CP"] * 8 + ["NCP"] * 8 + ["Normal"] * 4):
        for _ in range(2 if patient in (0, 9) else 1):
            scan, suffix = 21 - len(rows), ("png", "jpg", "tif")[patient % 3]
            folder = Path("cc-ccii", label, str(patient), str(scan))
            write_stack(folder, rng, [f"{index:04}.{suffix}" for index in range(30)])
            rows.append((f"{label}-1.zip", label, patient, scan, 30))
    table = pd.DataFrame(rows, columns=["zip_file", "label", "patient_id", "scan_id", "n_slice"])
    pd.concat([table, table[-1:]]).to_csv("cc-ccii/unzip_filenames.csv", index=False)

    follow("papers.md", "CC-CCII", changes=SHORT)

    runs = list(Path("pneumonia-trunks/runs").glob("*/*/scans.csv"))
    scored = pd.read_csv(runs[0]).merge(table, left_on="scan", right_on="scan_id")
    assert len(runs) == 6 and len(scored) == 4
    assert scored["patient"].tolist() == scored["patient_id"].tolist()
    assert scored["label_x"].tolist() == (scored["label_y"] == "NCP").tolist()
