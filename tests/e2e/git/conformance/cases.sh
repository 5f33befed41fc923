# Ways in which re-implemented Git servers have failed ordinary users. Run by test_conformance.py.

case_gzipped_request() {
  for n in $(seq 40); do commits; git branch "b$n"; done
  push --all; clone_matches
}
case_chunked_push_after_probe() {
  test -z "$(printf 0000 | post || echo failed)"
  head -c 3000000 /dev/urandom >big; git add big; commits
  push main; clone_matches
}
case_thin_packs() {
  push main; commits; push main; commits; push main; clone_matches
}
case_empty_pack_creates_and_rewinds() {
  push main; push main:refs/heads/b; push -f main~1:refs/heads/b
  test "$(served refs/heads/b)" = "$(git rev-parse main~1)"
}
case_ref_to_missing_object() {
  push main
  { pkt "$(printf '%040d %040d' 0 1) refs/heads/ghost\0report-status"; printf 0000
    git pack-objects --stdout </dev/null; } | post | grep -a 'ng refs/heads/ghost'
}
case_pack_with_missing_blob() {
  push main; commits
  { pkt "$(printf %040d 0) $(git rev-parse main) refs/heads/holed\0report-status"; printf 0000
    git rev-parse main 'main^{tree}' | git pack-objects --stdout; } | post | grep -a 'ng refs/heads/holed'
  test -z "$(served refs/heads/holed)"
}
case_delete_sends_no_pack() {
  push main main:refs/heads/b; push :b
  test -z "$(served refs/heads/b)"
  refused push :main
}
case_loser_of_a_race_is_told() {
  lose_race_for_main; refused push main
  test "$(served refs/heads/main)" = "$(git -C ../rival rev-parse HEAD)"
}
case_atomic_is_all_or_nothing() {
  lose_race_for_main; refused push --atomic main main:refs/heads/b
  test -z "$(served refs/heads/b)"
}
case_plain_push_lands_the_rest() {
  lose_race_for_main; refused push main main:refs/heads/b
  test "$(served refs/heads/b)" = "$(git rev-parse main)"
}
case_directory_file_conflicts() {
  push main main:refs/heads/a; refused push main:refs/heads/a/b
  push :a; push main:refs/heads/a/b; refused push main:refs/heads/a
  refused push main:refs/heads/x main:refs/heads/x/y
  test "$(git ls-remote origin 'refs/heads/x*' | wc -l)" -le 1
}
case_branches_hold_commits_only() {
  push main; git tag -am t v1
  refused push v1:refs/heads/release
  test -z "$(served refs/heads/release)"
}
case_other_namespaces() {
  git notes add -m n; push main refs/notes/commits main:refs/pull/1/head
  test "$(served refs/notes/commits)" = "$(git rev-parse refs/notes/commits)"
  refused push main:refs/onelevel
}
case_push_from_shallow_clone() {
  push main; git clone -q --depth 1 "$URL" ../shallow; cd ../shallow
  commits; push main
  test "$(served refs/heads/main)" = "$(git rev-parse main)"
}
case_shallow_seed_is_refused() {
  git clone -q --depth 1 "file://$PWD" ../shallow
  refused git -C ../shallow push "$URL" main
  push main; clone_matches
}
case_depth_one_in_both_protocols() {
  push main
  for v in 0 2; do
    git -c protocol.version=$v clone -q --depth 1 "$URL" ../s$v
    test "$(git -C ../s$v rev-list --count HEAD)" = 1
  done
}
case_partial_clone_fetches_lazily() {
  push main
  for v in 0 2; do
    git -c protocol.version=$v clone -q --filter=blob:none "$URL" ../p$v
    git -C ../p$v rev-list --objects --missing=print HEAD | grep -c '^?'
    git -C ../p$v -c protocol.version=$v log -p >/dev/null
  done
}
case_negotiation_over_several_rounds() {
  push main; git clone -q "$URL" ../other
  (cd ../other; GIT_COMMITTER_DATE=2033-01-01T00:00:00Z commits 70)
  for v in 0 2; do
    commits; push main; git -C ../other -c protocol.version=$v fetch
    test "$(git -C ../other rev-parse origin/main)" = "$(git rev-parse main)"
  done
  git -C ../other fsck
}
case_replaced_tip_is_still_served() {
  push main; push -f main~1:main; git init -q ../empty
  git -C ../empty -c protocol.version=2 fetch "$URL" "$(git rev-parse main)"
}
case_tags_on_blobs_and_trees() {
  git tag -am b blob HEAD:f; git tag -am t tree 'HEAD^{tree}'; git tag light HEAD:f
  push main --tags; clone_matches
}
case_empty_repository() {
  git -c protocol.version=0 clone "$URL" ../e0
  git -c init.defaultBranch=other clone "$URL" ../e2
  test "$(git -C ../e2 symbolic-ref HEAD)" = refs/heads/main
}
case_names_are_bytes() {
  git branch $'caf\xe9'; git branch 'zażółć'; echo x >$'n\xff'; git add .
  printf 'caf\xe9' | git -c i18n.commitEncoding=latin1 commit -qF-
  push --all; clone_matches
}
case_submodule_links() {
  git update-index --add --cacheinfo "160000,$(printf %040d 1),sub"; git commit -qm s
  push main; clone_matches
}
case_historic_zero_padded_mode() {
  tree=$({ printf '040000 d\0'; printf "$(git rev-parse 'HEAD^{tree}' | sed 's/../\\x&/g')"; } | literal tree)
  git branch old "$(git commit-tree -p HEAD -m z "$tree")"
  push --all; clone_matches
}
case_historic_time_zones() {
  for zone in --700 +051800; do
    who="A <a@example.invalid> 1288373970 $zone"
    git branch "z$zone" "$(printf 'tree %s\nauthor %s\ncommitter %s\n\nx\n' "$(git rev-parse 'HEAD^{tree}')" "$who" "$who" | literal commit)"
  done
  push --all; clone_matches
}
case_thousands_of_refs_in_one_push() {
  seq 4000 | sed 's|.*|create refs/tags/t& HEAD|' | git update-ref --stdin
  push -q main --tags; clone_matches
}
case_push_options() {
  push -o ci.skip main; clone_matches
}
case_wrong_object_format_is_refused() {
  git init -q -b main --object-format=sha256 ../sha256; (cd ../sha256; commits)
  refused git -C ../sha256 push "$URL" main
  test -z "$(served '*')"
}
