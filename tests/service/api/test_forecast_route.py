import io

import pandas as pd
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("api")]


def test_a_game_without_value_has_a_forecast_of_players_and_no_revenue_figures(learned):
    table = pd.read_csv(io.StringIO(learned.get("/v1/forecast?format=csv&segment=platform:ios").text))
    everyone = learned.read("/v1/forecast")
    assert len(table) == 30
    assert table.active.between(table.active_low, table.active_high).all()
    assert table.active[0] == pytest.approx(0.3 * everyone["days"][0]["active"], rel=0.35)
    assert table[["value", "value_low", "value_high"]].isna().all(axis=None)
    assert "[value]" in learned.read("/v1/ltv")["unavailable"]
    assert "Chart: Daily players" in learned.get("/revenue").text
    for address, status in (("ltv?format=csv", 404), ("ltv?days=367", 422), ("forecast?since=2024-01-01", 422)):
        assert learned.get(f"/v1/{address}").status_code == status
