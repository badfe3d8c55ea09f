"""Which run a word names."""


def test_a_name_wins_over_the_start_of_an_id_but_not_over_a_printed_id(cli):
    first = cli.json("runs", "new", "first")
    short = cli.json("runs", "new", first["id"][:2])
    cli.json("runs", "new", first["id"][:8])
    assert cli.json("runs", "show", first["id"][:2])["id"] == short["id"]
    assert cli.json("runs", "show", first["id"][:8])["id"] == first["id"]
