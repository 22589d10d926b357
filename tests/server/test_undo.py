from tests.support.served import served
from tests.support.shop import Shop, order


def test_a_run_is_undone_on_request_with_the_undos_of_the_tools_that_it_picked(tmp_path):
    shop, steps = Shop(), order("look")["plan"]["steps"]
    with served(tmp_path, tools=shop.tools()) as client:
        run = client.start(*steps, wait=True, tools=["book", "charge", "look"]).json()
        undone = client.post(f"/runs/{run['run_id']}/undo", params={"wait": True}).json()
        assert client.post("/runs/nothing/undo").status_code == 404
    assert (undone["status"], [each["state"] for each in undone["effects"]]) == ("succeeded", ["undone"] * 2)
    assert shop.log[2:] == ["refund 90", "cancel_booking B-Ada 2"]


def test_a_goal_cannot_lift_the_operators_atomic_and_a_live_run_is_not_undone(tmp_path):
    shop, steps = Shop(), order("hang")["plan"]["steps"]
    with served(tmp_path, tools=shop.tools(), atomic=True) as client:
        run_id = client.start(*steps, atomic=False).json()["run_id"]
        client.until(run_id, lambda result: result["steps"][-1]["status"] == "running")
        assert client.post(f"/runs/{run_id}/undo").status_code == 409
        cancelled = client.post(f"/runs/{run_id}/cancel").json()
    assert [each["state"] for each in cancelled["effects"]] == ["undone"] * 2
