from monai_semiseg.provenance import OutputManifest


def test_unedited_predictions_are_labels_only_when_accepted(prep, monkeypatch):
    monkeypatch.setenv("SEMISEG_CACHE", str(prep.root / "cache"))
    prep.write_cases("a", "b")
    with OutputManifest(prep.root / "labels").write_output(prep.root / "labels/b.nii.gz", "b", "x") as path:
        prep.write_nifti(path.relative_to(prep.root).as_posix(), prep.make_label(1, 1))
    assert "--accept-predictions" in prep.run_scan()
    assert prep.get_names("training") == ["a"]
    prep.run_scan("--accept-predictions")
    prep.run_scan()
    assert prep.get_names("training") == ["a", "b"]
