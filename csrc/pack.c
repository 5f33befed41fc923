/* One pass over a pack's entries, and the findings that come of it. See gitformat-pack(5) for the format.
 *
 * Git writes each delta after its base, so every object can be inflated, resolved, hashed and checked as
 * it is met. The links of commits and trees are only noted on the way, because a later entry may hold or
 * vouch for their targets. They are settled at the end.
 */
#include "checker.h"

enum {
    PACK_HEADER_BYTES = 12,
    TRUSTED_RANK_MAX = 63, /* Above this, only condemned packs hold the base. */

    /* The checker is not told the server's `Limits`. These bounds keep what it accepts within the defaults,
     * whatever budget the caller gives. */
    OBJECTS_MAX = 4096,
    INFLATED_BYTES_MAX = 16 * 1024 * 1024, /* also bounds each object's size, and the number of links */
    DELTA_GROWTH_BYTES_MAX = 4 * 1024 * 1024,
    DELTA_DEPTH_MAX = 1024,
    TREE_DEPTH_MAX = 64,
};

/* An object of the pack, or a delta base from outside it. It owns its references. */
typedef struct {
    PyObject *oid;
    PyObject *content; /* NULL if it is a base that was not found, or a delta that rests on one */
    int kind;
    bool is_in_pack;
    unsigned delta_depth;
    const uint8_t *entry_start;      /* in the pack */
    uint8_t tree_oid[OID_BYTES_MAX]; /* of a commit; the table points here */
} Object;

/* The state of one call. */
typedef struct {
    Span pack;
    Span unread; /* the entries still to come, without the checksum */
    size_t oid_bytes;
    PyObject *find_base;
    size_t inflated_bytes_left;
    size_t measured_bytes_left; /* of trees that are gone through for their depths */
    bool has_missing_base;

    /* The pack's objects in their order, then the outside bases. Each entry needs one base at most. */
    Object *objects;
    size_t entry_count;
    size_t entries_read;
    size_t base_count;

    OidTable table;
    Inflater inflater;
    Work work;

    /* The findings, as `ravenna/packs/check/compiled.py` describes them. */
    struct {
        PyObject *objects, *bases, *outside, *parents, *checked_files, *depths_inside, *depths_outside;
    } found;
} Checker;

static PyObject *new_bytes(const uint8_t *data, size_t size) {
    return PyBytes_FromStringAndSize((const char *)data, (Py_ssize_t)size);
}

/* Counts bytes against the budget. Call it before allocating them. */
static bool account(Checker *checker, size_t size) {
    if (size > checker->inflated_bytes_left)
        return false;
    checker->inflated_bytes_left -= size;
    return true;
}

/* The table numbers objects from 1, so that 0 can mean none. */
static uint32_t number_of(const Checker *checker, const Object *object) {
    return (uint32_t)(object - checker->objects) + 1;
}

static Object *object_of(const Checker *checker, const OidFacts *facts) {
    return facts->object ? &checker->objects[facts->object - 1] : NULL;
}

/* Commits and trees */

static bool add_tree(Checker *checker, const Object *tree, TreeRole role) {
    Span content = span_of(tree->content);
    begin_work(&checker->work, content.size);
    bool is_valid = check_tree(content, role, &checker->table);
    end_work(&checker->work);
    return is_valid;
}

static bool add_link(Checker *checker, const uint8_t *oid, int kind) {
    OidFacts *facts = oid_table_get(&checker->table, oid);
    if (facts)
        facts->linked_as |= KIND_BIT(kind);
    return facts != NULL;
}

static bool add_commit(Checker *checker, Object *commit) {
    PyObject *parents = PyList_New(0);
    if (!parents)
        return false;
    int status = PyDict_SetItem(checker->found.parents, commit->oid, parents);
    Py_DECREF(parents); /* The findings keep the list alive, and so the ids that the table will point to. */
    if (status < 0)
        return false;
    if (!check_commit(span_of(commit->content), checker->oid_bytes, commit->tree_oid, parents))
        return false;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(parents); i++) {
        if (!add_link(checker, span_of(PyList_GET_ITEM(parents, i)).data, COMMIT))
            return false;
    }
    return add_link(checker, commit->tree_oid, TREE);
}

/* Delta bases */

/* Takes in the `(kind, content, rank)` that `find_base` returned. */
static bool add_outside_base(Checker *checker, Object *base, PyObject *stored) {
    if (!PyTuple_Check(stored) || PyTuple_GET_SIZE(stored) != 3 ||
        !PyBytes_Check(PyTuple_GET_ITEM(stored, 1))) {
        PyErr_SetString(PyExc_TypeError, "find_base must return None or (kind, content as bytes, rank)");
        return false;
    }
    long kind = PyLong_AsLong(PyTuple_GET_ITEM(stored, 0));
    if (kind != COMMIT && kind != TREE && kind != BLOB)
        return false;
    long rank = PyLong_AsLong(PyTuple_GET_ITEM(stored, 2));
    if (rank < 0)
        return false;
    base->kind = (int)kind;
    base->content = Py_NewRef(PyTuple_GET_ITEM(stored, 1));
    if (!account(checker, span_of(base->content).size))
        return false;
    if (PyDict_SetItem(checker->found.bases, base->oid, stored) < 0)
        return false;
    if (rank > TRUSTED_RANK_MAX)
        return true;

    OidFacts *facts = oid_table_get(&checker->table, span_of(base->oid).data);
    if (!facts)
        return false;
    facts->vouched_as |= KIND_BIT(kind);
    return kind != TREE || add_tree(checker, base, TREE_TRUSTED_BASE);
}

/* Reads the base of a REF_DELTA: an earlier entry, or else a stored object. NULL stops the check. */
static Object *take_base_by_oid(Checker *checker) {
    if (checker->unread.size < checker->oid_bytes)
        return NULL;
    const uint8_t *oid = checker->unread.data;
    skip(&checker->unread, checker->oid_bytes);
    OidFacts *facts = oid_table_get(&checker->table, oid);
    if (!facts)
        return NULL;
    if (facts->object)
        return object_of(checker, facts);

    Object *base = &checker->objects[checker->entry_count + checker->base_count++];
    facts->object = number_of(checker, base);
    base->oid = new_bytes(oid, checker->oid_bytes);
    if (!base->oid)
        return NULL;
    PyObject *stored = PyObject_CallOneArg(checker->find_base, base->oid);
    if (!stored)
        return NULL;
    bool can_go_on = true;
    if (stored == Py_None)
        checker->has_missing_base = true; /* Go on, so that the caller learns of every base to load. */
    else
        can_go_on = add_outside_base(checker, base, stored);
    Py_DECREF(stored);
    return can_go_on ? base : NULL;
}

/* Reads the base of an OFS_DELTA, which is given as a distance back from the delta's own entry. */
static Object *take_base_by_offset(Checker *checker, const Object *delta) {
    uint64_t distance_max = (uint64_t)(delta->entry_start - checker->pack.data);
    uint64_t distance = 0;
    for (;;) {
        uint8_t byte;
        if (!take_byte(&checker->unread, &byte))
            return NULL;
        distance |= byte & 0x7f;
        if (distance > distance_max)
            return NULL;
        if (!(byte & 0x80))
            break;
        distance = (distance + 1) << 7;
    }

    const uint8_t *wanted = delta->entry_start - distance;
    size_t low = 0;
    size_t high = checker->entries_read;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        Object *candidate = &checker->objects[middle];
        if (candidate->entry_start == wanted)
            return candidate;
        if (candidate->entry_start < wanted)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

/* Gives `object` its kind and content, unless its base is missing. */
static bool resolve_delta(Checker *checker, Object *object, const Object *base, Span data) {
    Delta delta;
    if (!parse_delta(data, &delta) || !account(checker, delta.result_size))
        return false;
    if (delta.result_size > delta.base_size + data.size + DELTA_GROWTH_BYTES_MAX)
        return false;
    object->delta_depth = base->delta_depth + 1;
    if (object->delta_depth > DELTA_DEPTH_MAX)
        return false;
    if (!base->content)
        return true;

    object->kind = base->kind;
    object->content = new_bytes(NULL, delta.result_size);
    if (!object->content)
        return false;
    Span base_content = span_of(base->content);
    uint8_t *result = storage_of(object->content);
    begin_work(&checker->work, delta.result_size);
    bool is_applied = apply_delta(&delta, base_content, result);
    end_work(&checker->work);
    return is_applied;
}

/* Entries */

/* An entry starts with its type and its inflated size: four bits of the size, then seven in each byte. */
bool take_entry_header(Span *unread, int *type, size_t *size) {
    uint8_t byte;
    if (!take_byte(unread, &byte))
        return false;
    *type = (byte >> 4) & 7;
    *size = byte & 0x0f;
    for (unsigned shift = 4; byte & 0x80; shift += 7) {
        if (shift > 25 || !take_byte(unread, &byte))
            return false;
        *size |= (size_t)(byte & 0x7f) << shift;
    }
    return true;
}

/* An OFS_DELTA is valid only at its place, so it is stored as a REF_DELTA with the same zlib stream. */
static PyObject *new_ref_delta_entry(size_t size, Span base_oid, Span stream) {
    uint8_t header[16];
    size_t header_size = 1;
    header[0] = (uint8_t)(REF_DELTA << 4 | (size & 0x0f));
    for (size >>= 4; size; size >>= 7) {
        header[header_size - 1] |= 0x80;
        header[header_size++] = size & 0x7f;
    }
    PyObject *entry = new_bytes(NULL, header_size + base_oid.size + stream.size);
    if (entry) {
        uint8_t *storage = storage_of(entry);
        memcpy(storage, header, header_size);
        memcpy(storage + header_size, base_oid.data, base_oid.size);
        memcpy(storage + header_size + base_oid.size, stream.data, stream.size);
    }
    return entry;
}

/* An object's id is the hash of "<kind> <size>\0" and its content. */
static bool compute_oid(Checker *checker, Object *object) {
    static const char *const prefixes[] = {[COMMIT] = "commit ", [TREE] = "tree ", [BLOB] = "blob "};
    Span content = span_of(object->content);

    /* Written backwards, as digits come. `snprintf` would cost as much as hashing a small object. */
    uint8_t buffer[32];
    uint8_t *end = buffer + sizeof buffer;
    uint8_t *start = end;
    *--start = '\0';
    size_t number = content.size;
    do {
        *--start = (uint8_t)('0' + number % 10);
        number /= 10;
    } while (number);
    size_t prefix_size = strlen(prefixes[object->kind]);
    start -= prefix_size;
    memcpy(start, prefixes[object->kind], prefix_size);
    Span header = {start, (size_t)(end - start)};

    object->oid = new_bytes(NULL, checker->oid_bytes);
    return object->oid &&
           hash_spans(&checker->work, checker->oid_bytes, header, content, storage_of(object->oid));
}

/* Names a resolved object, checks it, and adds it to the findings. */
static bool add_object(Checker *checker, Object *object, const Object *base, PyObject *entry) {
    if (!compute_oid(checker, object))
        return false;
    OidFacts *facts = oid_table_get(&checker->table, span_of(object->oid).data);
    if (!facts || facts->object) /* It came twice, or has already served as an outside base. */
        return false;
    facts->object = number_of(checker, object);

    if (object->kind == COMMIT && !add_commit(checker, object))
        return false;
    if (object->kind == TREE && !add_tree(checker, object, TREE_IN_PACK))
        return false;

    PyObject *kind = PyLong_FromLong(object->kind);
    PyObject *row = kind ? PyTuple_Pack(4, kind, base ? base->oid : Py_None, entry, object->content) : NULL;
    bool is_added = row && PyDict_SetItem(checker->found.objects, object->oid, row) == 0;
    Py_XDECREF(row);
    Py_XDECREF(kind);
    return is_added;
}

static bool read_entry(Checker *checker, Object *object) {
    Span *unread = &checker->unread;
    object->is_in_pack = true;
    object->entry_start = unread->data;
    int type;
    size_t size;
    if (!take_entry_header(unread, &type, &size) || !account(checker, size))
        return false;

    const Object *base = NULL;
    if (type == OFS_DELTA || type == REF_DELTA) {
        base = type == OFS_DELTA ? take_base_by_offset(checker, object) : take_base_by_oid(checker);
        if (!base)
            return false;
    } else if (type != COMMIT && type != TREE && type != BLOB) {
        return false;
    }

    const uint8_t *stream_start = unread->data;
    PyObject *inflated = inflate_exactly(&checker->inflater, &checker->work, unread, size);
    if (!inflated)
        return false;
    if (base) {
        bool is_valid = resolve_delta(checker, object, base, span_of(inflated));
        Py_DECREF(inflated);
        if (!is_valid)
            return false;
        if (!object->content)
            return true;
    } else {
        object->kind = type;
        object->content = inflated;
    }

    PyObject *entry;
    if (type == OFS_DELTA) {
        Span stream = {stream_start, (size_t)(unread->data - stream_start)};
        entry = new_ref_delta_entry(size, span_of(base->oid), stream);
    } else {
        entry = new_bytes(object->entry_start, (size_t)(unread->data - object->entry_start));
    }
    bool is_added = entry && add_object(checker, object, base, entry);
    Py_XDECREF(entry);
    return is_added;
}

/* Depths */

/* Notes that a tree of the pack lies at this depth, and so what it holds one deeper. */
static bool place_tree(Checker *checker, const Object *tree, unsigned depth) {
    Span unread = span_of(tree->content);
    if (depth == TREE_DEPTH_MAX || unread.size > checker->measured_bytes_left)
        return false;
    checker->measured_bytes_left -= unread.size;
    /* This is quick, but there may be a great deal of it, so let other threads in now and then. */
    begin_work(&checker->work, unread.size);
    end_work(&checker->work);
    for (const uint8_t *oid; (oid = take_subtree(&unread, checker->oid_bytes));) {
        OidFacts *facts = oid_table_get(&checker->table, oid);
        if (!facts)
            return false;
        if (facts->depth > depth)
            continue;
        facts->depth = (uint8_t)(depth + 1);
        const Object *child = object_of(checker, facts);
        if (child && child->is_in_pack && child->kind == TREE && !place_tree(checker, child, depth + 1))
            return false;
    }
    return true;
}

/* Git writes a tree before those that it holds, so mostly each is gone through once. */
static bool place_trees(Checker *checker) {
    for (size_t i = 0; i < checker->entry_count; i++) {
        const Object *object = &checker->objects[i];
        if (object->kind != TREE)
            continue;
        const OidFacts *facts = oid_table_get(&checker->table, span_of(object->oid).data);
        if (!facts || (!facts->depth && !place_tree(checker, object, 0)))
            return false;
    }
    return true;
}

/* Links */

static bool add_to_dict(PyObject *dict, const uint8_t *oid, size_t oid_bytes, long number) {
    PyObject *key = new_bytes(oid, oid_bytes);
    PyObject *value = key ? PyLong_FromLong(number) : NULL;
    bool is_added = value && PyDict_SetItem(dict, key, value) == 0;
    Py_XDECREF(value);
    Py_XDECREF(key);
    return is_added;
}

static bool add_to_set(PyObject *set, const uint8_t *oid, size_t oid_bytes) {
    PyObject *bytes = new_bytes(oid, oid_bytes);
    bool is_added = bytes && PySet_Add(set, bytes) == 0;
    Py_XDECREF(bytes);
    return is_added;
}

/* The set of outside links of one kind, which is made when first needed. The findings own it. */
static PyObject *outside_set(Checker *checker, int kind) {
    PyObject *key = PyLong_FromLong(kind);
    if (!key)
        return NULL;
    PyObject *set = PyDict_GetItemWithError(checker->found.outside, key);
    if (!set && !PyErr_Occurred()) {
        PyObject *empty = PySet_New(NULL);
        set = empty ? PyDict_SetDefault(checker->found.outside, key, empty) : NULL;
        Py_XDECREF(empty);
    }
    Py_DECREF(key);
    return set;
}

/* Settles the links to one id, now that the whole pack is known. */
static bool settle_links(Checker *checker, const OidFacts *facts) {
    const Object *target = object_of(checker, facts);
    bool is_in_pack = target && target->is_in_pack;
    PyObject *depths = is_in_pack ? checker->found.depths_inside : checker->found.depths_outside;
    if (facts->depth && !add_to_dict(depths, facts->oid, checker->oid_bytes, facts->depth))
        return false;
    if (is_in_pack) {
        /* Only Python can check the content of a file. */
        return facts->linked_as == KIND_BIT(target->kind) && !facts->checked_as;
    }
    if (facts->checked_as &&
        !add_to_dict(checker->found.checked_files, facts->oid, checker->oid_bytes, facts->checked_as))
        return false;
    unsigned unvouched = facts->linked_as & ~facts->vouched_as;
    if (!unvouched)
        return true;
    for (int kind = COMMIT; kind <= BLOB; kind++) {
        if (unvouched & KIND_BIT(kind)) {
            PyObject *set = outside_set(checker, kind);
            if (!set || !add_to_set(set, facts->oid, checker->oid_bytes))
                return false;
        }
    }
    /* This needs the GIL, but there may be a great many, so let other threads in now and then. */
    begin_work(&checker->work, 4 * checker->oid_bytes);
    end_work(&checker->work);
    return true;
}

/* The whole pack */

/* Checks the header and the checksum, and finds the entries between them. */
static bool read_frame(Checker *checker, size_t objects_max) {
    Span pack = checker->pack;
    if (pack.size < PACK_HEADER_BYTES + checker->oid_bytes || memcmp(pack.data, "PACK\0\0\0\2", 8) != 0)
        return false;
    for (size_t i = 8; i < PACK_HEADER_BYTES; i++)
        checker->entry_count = checker->entry_count << 8 | pack.data[i];
    if (checker->entry_count > objects_max)
        return false;

    Span header = {pack.data, PACK_HEADER_BYTES};
    Span entries = {pack.data + header.size, pack.size - header.size - checker->oid_bytes};
    checker->unread = entries;
    uint8_t checksum[OID_BYTES_MAX];
    return hash_spans(&checker->work, checker->oid_bytes, header, entries, checksum) &&
           memcmp(checksum, entries.data + entries.size, checker->oid_bytes) == 0;
}

static bool allocate(Checker *checker) {
    return (checker->objects = PyMem_Calloc(2 * checker->entry_count, sizeof(Object))) &&
           oid_table_init(&checker->table, checker->oid_bytes) &&
           (checker->found.objects = PyDict_New()) &&
           (checker->found.bases = PyDict_New()) &&
           (checker->found.outside = PyDict_New()) &&
           (checker->found.parents = PyDict_New()) &&
           (checker->found.checked_files = PyDict_New()) &&
           (checker->found.depths_inside = PyDict_New()) &&
           (checker->found.depths_outside = PyDict_New());
}

static void release(Checker *checker) {
    for (size_t i = 0; checker->objects && i < checker->entry_count + checker->base_count; i++) {
        Py_XDECREF(checker->objects[i].oid);
        Py_XDECREF(checker->objects[i].content);
    }
    PyMem_Free(checker->objects);
    oid_table_free(&checker->table);
    close_inflater(&checker->inflater);
    Py_XDECREF(checker->found.objects);
    Py_XDECREF(checker->found.bases);
    Py_XDECREF(checker->found.outside);
    Py_XDECREF(checker->found.parents);
    Py_XDECREF(checker->found.checked_files);
    Py_XDECREF(checker->found.depths_inside);
    Py_XDECREF(checker->found.depths_outside);
}

static bool check_entries(Checker *checker) {
    for (; checker->entries_read < checker->entry_count; checker->entries_read++) {
        if (!read_entry(checker, &checker->objects[checker->entries_read]))
            return false;
    }
    if (checker->unread.size || checker->has_missing_base || !place_trees(checker))
        return false;
    for (size_t i = 0; i < checker->table.capacity; i++) {
        const OidFacts *facts = &checker->table.slots[i];
        if (facts->linked_as && !settle_links(checker, facts))
            return false;
    }
    return true;
}

PyObject *accept_pack(Span pack, size_t oid_bytes, PyObject *find_base, size_t objects_max,
                      size_t inflated_bytes_max) {
    Checker checker = {
        .pack = pack,
        .oid_bytes = oid_bytes,
        .find_base = find_base,
        .inflated_bytes_left = Py_MIN(inflated_bytes_max, (size_t)INFLATED_BYTES_MAX),
    };
    checker.measured_bytes_left = 2 * checker.inflated_bytes_left;
    objects_max = Py_MIN(objects_max, (size_t)OBJECTS_MAX);
    PyObject *findings = NULL;
    if (read_frame(&checker, objects_max) && allocate(&checker) && check_entries(&checker)) {
        findings = PyTuple_Pack(7, checker.found.objects, checker.found.bases, checker.found.outside,
                                checker.found.parents, checker.found.checked_files,
                                checker.found.depths_inside, checker.found.depths_outside);
    }
    release(&checker);
    if (findings || PyErr_Occurred())
        return findings;
    Py_RETURN_NONE;
}
