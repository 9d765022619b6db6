import pytest


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_every_operation_parameter_and_field_has_a_description(service, http):
    document = http.get(f"{service.url}/openapi.json").json()
    described = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            described[f"{method} {path}"] = operation
            for parameter in operation.get("parameters", []):
                described[f"{method} {path} {parameter['name']}"] = parameter
    for name, schema in (schemas := document["components"]["schemas"]).items():
        for key, field in schema.get("properties", {}).items():
            # Pydantic leaves out a description that only repeats that of the field's type.
            of_its_type = schemas.get(field.get("$ref", "").rpartition("/")[2], {})
            described[f"{name}.{key}"] = of_its_type | field
    assert {"DropoutSpec.samples", "get /api/v1/experiments filter"} < set(described)
    assert [name for name, part in described.items() if not part.get("description")] == []
