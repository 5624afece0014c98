from helpers import text_of


def test_the_four_commands(workspace):
    output = text_of("demo", "--steps", 2)
    assert output.count("$ ltss ") == 4 and "pixel level: frequent" in output
    assert not (workspace / "chain.json").exists()
