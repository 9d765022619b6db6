"""An experiment's page, on a server without Ray."""

import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from dropworks.records import DataSummary, LeftOut
from dropworks_service.auth import login_links
from dropworks_service.database.tables import ExperimentRow
from tests.support.servers import small


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_it_shows_the_classes_with_their_counts_and_what_was_left_out(page, service, client):
    read = DataSummary(
        classes=["cat", "<b>dog</b>"],
        train=1500,
        val=30,
        test=7,
        train_counts=[1200, 300],
        val_counts=[24, 6],
        test_counts=[7, 0],
        left_out=[LeftOut(name="cat/7.png", reason="the file is empty")],
    )
    handle = client.submit(small())
    with service.database.write() as connection:
        connection.execute(update(ExperimentRow).values(data=read.model_dump()))
    page.goto(login_links.link(service.url, service.settings.admin_token()))
    page.goto(handle.get().links.page)

    data = page.get_by_role("region", name="Data")
    expect(data).to_contain_text("1,500 training, 30 validation and 7 test examples")
    for title in ("2 classes", "1 left out"):
        data.get_by_text(title).click()
    classes = ["cat", "1,200", "24", "7", "<b>dog</b>", "300", "6", "0"]
    expect(data.get_by_role("cell")).to_have_text([*classes, "cat/7.png", "the file is empty"])
