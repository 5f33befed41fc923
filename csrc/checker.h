/* The compiled pack checker, `ravenna.packs._checker`: what its files share.
 *
 * It does the work of `ravenna/packs/check/checker.py` for the ordinary push, many times faster. It can only
 * accept a pack. At any fault, oddity or limit it "hands the pack over" to the Python checker, which alone
 * refuses packs and words the reasons. So a rule here may be stricter than Python's, but never laxer, and
 * what is accepted must have the same findings. `tests/fuzz/checkers.py` compares the two.
 *
 *   module.c     the functions that Python calls
 *   pack.c       the pass over a pack's entries, and the findings
 *   delta.c      applying a delta
 *   objects.c    the rules for trees and commits
 *   oid_table.c  a hash table of what is known about each object id
 *   libraries.c  zlib and the hashes, borrowed from Python
 *
 * The extension also has the usual case of reading what is stored, which shares most of this code:
 *
 *   stored.c     finding an object in the listed packs, and following its deltas
 *   tree_diff.c  comparing two trees
 *
 * A function that returns `bool` returns false to stop the check. If a Python exception is then set, the
 * caller gets it; otherwise the pack is handed over.
 *
 * All state belongs to one call, apart from what is set once at import. So calls may overlap, on several
 * threads or from inside `find_base`.
 */
#ifndef RAVENNA_CHECKER_H
#define RAVENNA_CHECKER_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* The types of pack entries, as Git numbers them. The first four are the kinds of object. */
enum { COMMIT = 1, TREE = 2, BLOB = 3, TAG = 4, OFS_DELTA = 6, REF_DELTA = 7 };

enum { SHA1_BYTES = 20, SHA256_BYTES = 32, OID_BYTES_MAX = 32 };

/* Bytes that something else owns. */
typedef struct {
    const uint8_t *data;
    size_t size;
} Span;

static inline Span span_of(PyObject *bytes) {
    return (Span){(const uint8_t *)PyBytes_AS_STRING(bytes), (size_t)PyBytes_GET_SIZE(bytes)};
}

/* The storage of a new `bytes` object, to be filled before anyone else sees it. */
static inline uint8_t *storage_of(PyObject *bytes) {
    return (uint8_t *)PyBytes_AS_STRING(bytes);
}

/* Drops the first `count` bytes, which the caller knows to be there. */
static inline void skip(Span *span, size_t count) {
    span->data += count;
    span->size -= count;
}

/* Takes the first byte, if there is one. */
static inline bool take_byte(Span *span, uint8_t *byte) {
    if (span->size == 0)
        return false;
    *byte = span->data[0];
    skip(span, 1);
    return true;
}

/* Sharing the GIL.
 *
 * C code is not preempted, so a large pack on a thread would stall the event loop. But a thread that lets
 * go of the GIL may wait milliseconds to get it back, which the event loop must not do for a small pack.
 * So the work is added up, and the step that takes it past a threshold runs without the GIL. */

enum { WORK_BYTES_PER_RELEASE = 256 * 1024 };

typedef struct {
    size_t bytes_since_release;
    PyThreadState *released; /* set while the GIL is released */
} Work;

/* Until `end_work`, the Python API must not be used. */
static inline void begin_work(Work *work, size_t bytes) {
    work->bytes_since_release += bytes;
    if (work->bytes_since_release >= WORK_BYTES_PER_RELEASE) {
        work->bytes_since_release = 0;
        work->released = PyEval_SaveThread();
    }
}

static inline void end_work(Work *work) {
    if (work->released) {
        PyEval_RestoreThread(work->released);
        work->released = NULL;
    }
}

/* oid_table.c. None of it needs the GIL. */

#define KIND_BIT(kind) (1u << (kind))

/* What is known about one object id. */
typedef struct {
    const uint8_t *oid;  /* NULL in a free slot */
    uint32_t object;     /* its number among the pack's objects and outside bases, or 0 */
    uint8_t linked_as;   /* a KIND_BIT for each kind that the pack's links expect it to be */
    uint8_t vouched_as;  /* a KIND_BIT for each kind that a trusted base shows it to be stored as */
    uint8_t checked_as;  /* the flags of `ravenna/git/filenames.py`, for the names that the pack gives it */
    uint8_t depth;       /* the most of the pack's trees that lie above it */
} OidFacts;

typedef struct {
    OidFacts *slots;
    size_t capacity; /* a power of two */
    size_t count;
    unsigned hash_shift;
    size_t oid_bytes;
} OidTable;

enum { OID_HASH_KEY_WORDS = 1 + OID_BYTES_MAX / 4 };
extern uint64_t oid_hash_key[OID_HASH_KEY_WORDS];

bool oid_table_init(OidTable *table, size_t oid_bytes);
void oid_table_free(OidTable *table);
/* Finds an id's facts, or adds blank ones; NULL if memory runs out. The id is not copied, so it must
 * outlive the table. The result is valid until the next call. */
OidFacts *oid_table_get(OidTable *table, const uint8_t *oid);

/* delta.c. None of it needs the GIL. */

typedef struct {
    size_t base_size;
    size_t result_size;
    Span instructions;
} Delta;

bool parse_delta(Span data, Delta *delta);
/* `result` has room for `delta->result_size` bytes. */
bool apply_delta(const Delta *delta, Span base, uint8_t *result);

/* objects.c */

typedef enum { TREE_IN_PACK, TREE_TRUSTED_BASE } TreeRole;

/* Checks a tree, and records its links in the table. It does not need the GIL. */
bool check_tree(Span tree, TreeRole role, OidTable *table);
/* Takes the entries of a checked tree up to its next directory, and gives that one's id. NULL at the end. */
const uint8_t *take_subtree(Span *tree, size_t oid_bytes);
/* Checks a commit, writes its tree's id to `tree_oid`, and appends its parents' ids to the list. */
bool check_commit(Span commit, size_t oid_bytes, uint8_t *tree_oid, PyObject *parents);

/* libraries.c */

/* zlib's `z_stream`, whose layout is part of its stable ABI. */
typedef struct {
    const uint8_t *next_in;
    unsigned avail_in;
    unsigned long total_in;
    uint8_t *next_out;
    unsigned avail_out;
    unsigned long total_out;
    const char *msg;
    void *state, *zalloc, *zfree, *opaque;
    int data_type;
    unsigned long adler, reserved;
} ZStream;

/* Starts out zeroed, and serves all the entries of one pack. */
typedef struct {
    ZStream stream;
    bool is_open;
} Inflater;

/* Each looks for its functions in a shared library and what that links to; or, given NULL, in the program. */
bool link_zlib(const char *path);
bool link_hashes(const char *path);

/* Inflates the stream at the start of `input`, which must give exactly `size` bytes, and skips it.
 * Returns new `bytes`, or NULL to stop. */
PyObject *inflate_exactly(Inflater *inflater, Work *work, Span *input, size_t size);
void close_inflater(Inflater *inflater);
/* Hashes `header` followed by `body`, with the hash whose digests are `oid_bytes` long. */
bool hash_spans(Work *work, size_t oid_bytes, Span header, Span body, uint8_t *digest);

/* pack.c */

/* Returns the findings, or None to hand the pack over, or NULL with an exception set. */
PyObject *accept_pack(Span pack, size_t oid_bytes, PyObject *find_base, size_t objects_max,
                      size_t inflated_bytes_max);
/* Reads an entry's type and inflated size. */
bool take_entry_header(Span *unread, int *type, size_t *size);

/* stored.c. `ravenna/packs/read/compiled_reads.py` describes the arguments and the results. */

/* Where a chain of deltas is read from. */
typedef struct {
    PyObject *packs;       /* a list */
    PyObject *contents;    /* a dict */
    PyObject *waypoint_at; /* a function */
    PyObject *source_of;   /* a function */
} ChainSources;

bool intern_attribute_names(void);
PyObject *locate_object(PyObject *packs, Span oid, int rank_below);
PyObject *rebuild_object(const ChainSources *sources, Span oid, size_t bytes_max);

/* tree_diff.c */

PyObject *diff_trees(Span old_tree, Span new_tree, size_t oid_bytes);

#endif
