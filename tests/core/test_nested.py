from dropworks.nested import flattened, value_at, with_value


def test_a_dotted_path_reaches_into_keys_that_hold_dots():
    sweep = {"space": {"dropout.samples": {"values": [1]}}}
    changed = with_value(sweep, "space.dropout.samples.values", [2])
    assert changed == {"space": {"dropout.samples": {"values": [2]}}}
    assert sweep["space"]["dropout.samples"]["values"] == [1]


def test_a_null_section_has_no_values_and_false_is_a_value():
    document = {"summary": None, "spec": {"views": False, "ratios": [0.3]}}
    assert flattened(document) == {"spec.views": False, "spec.ratios": [0.3]}
    assert value_at(document, ["summary", "val_error"]) is None
    assert value_at(document, ["spec", "views"]) is False
