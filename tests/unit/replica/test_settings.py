"""Changes of a repository's settings that race each other."""

from ravenna.proto import api_pb2 as api
from tests.support.garbage import start
from tests.support.site import CALLER, NAME


async def test_a_check_that_is_required_while_another_is_being_added_stays(tmp_path):
    site = await start(tmp_path)

    async def require(check):
        request = api.SetRefRuleRequest(name=NAME, pattern="main", add_checks=[check])
        return await site.new_replica().repositories_api.set_ref_rule(CALLER, request)

    site.refcas.once("before commit", lambda: require("lint"))
    [rule] = (await require("test")).rules
    assert (rule.required_checks, rule.land_only) == (["lint", "test"], True)
