"""Which refs a ref advertisement shows."""

from ravenna.git.upload import ListRefs
from ravenna.proto import records_pb2 as pb
from ravenna.refcas.refs import Ref, Refs
from ravenna.refcas.state import State
from ravenna.replica.fetch.advertisement import RefAdvertisements


def test_the_products_own_refs_are_listed_only_by_name():
    names = [b"refs/heads/a", b"refs/ravenna-x/a", b"refs/ravenna/staging", b"refs/tags/a"]
    state = State(pb.Header(object_format="sha1"), refs=Refs({name: Ref(bytes(20), b"") for name in names}))

    def listed(prefix):
        answer = RefAdvertisements().ls_refs(state, ListRefs((prefix,), (), False, False, False))
        return [name for name in names if name in answer]

    assert listed(b"") == listed(b"refs/") == [*names[:2], names[3]]
    assert (listed(b"refs/r"), listed(b"refs/ravenna/"), listed(names[2])) == (
        names[1:2],
        names[2:3],
        names[2:3],
    )
    assert names[2] not in RefAdvertisements().for_fetch(state, 0) + RefAdvertisements().for_push(
        state, 0, ()
    )
