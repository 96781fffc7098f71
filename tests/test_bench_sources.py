from bench import sources


def test_every_source_gives_the_folders_rows_and_is_reported(capsys):
    sources.main(["--images", "16", "--rounds", "1", "--seconds", "0.01", "--device", "cpu"])
    report = capsys.readouterr().out
    assert "| folder |" in report and "| 100% |" in report and "| MindRecord |" in report
