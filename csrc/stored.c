/* Finding and rebuilding small stored objects: the usual case of `ravenna/packs/read/locator.py` and `chains.py`.
 *
 * Like the checker, this can only succeed. It uses just what can be had with no wait, and an object that it
 * gives has matched its id. At anything else (a part that must be loaded, a large object, damage) it gives
 * None, and the Python code, which stays the reference, does the read again.
 *
 * It keeps no state of its own. It reads Python's `ListedPack` and `Section` objects by the names of their attributes,
 * and checks every index into them. None of its I/O waits, so it keeps the GIL.
 */
#include "checker.h"

#include <stddef.h>
#include <sys/uio.h>

enum {
    ANY_RANK = 64,
    CHAIN_ENTRIES_MAX = 256,
    OBJECT_BYTES_MAX = 64 * 1024,
    FIRST_READ_BYTES = 1024, /* Most entries are shorter. */
    /* A header, and the longest stream that `inflate_exactly` looks at. */
    ENTRY_BYTES_MAX = 64 + OBJECT_BYTES_MAX + OBJECT_BYTES_MAX / 8 + 64,
};

static struct {
    PyObject *sections, *key, *stem, *base_pack;      /* of a ListedPack */
    PyObject *starts, *oids, *offsets, *crcs, *kinds; /* of a Section */
} names;

bool intern_attribute_names(void) {
#define INTERN(name) (names.name = PyUnicode_InternFromString(#name))
    return INTERN(sections) && INTERN(key) && INTERN(stem) && INTERN(base_pack) && INTERN(starts) &&
           INTERN(oids) && INTERN(offsets) && INTERN(crcs) && INTERN(kinds);
#undef INTERN
}

/* Searching */

/* One stored copy of an object. */
typedef struct {
    PyObject *listed; /* owned */
    uint64_t offset;
    uint32_t crc32;
    uint8_t kinds_byte;
} Copy;

/* See `ravenna/packs/ranks.py`. */
static int kind_of(uint8_t kinds_byte) {
    return (uint8_t)(kinds_byte - 1) % 4 + 1;
}

static int rank_of(uint8_t kinds_byte) {
    return (uint8_t)(kinds_byte - 1) / 4;
}

static bool open_column(PyObject *section, PyObject *name, Py_buffer *column) {
    PyObject *object = PyObject_GetAttr(section, name);
    if (!object)
        return false;
    int status = PyObject_GetBuffer(object, column, PyBUF_SIMPLE);
    Py_DECREF(object);
    return status == 0;
}

/* Copies `size` bytes from position `at` of one of a section's columns. */
static bool read_column(PyObject *section, PyObject *name, size_t at, size_t size, void *value) {
    Py_buffer column;
    if (!open_column(section, name, &column))
        return false;
    bool is_inside = at + size <= (size_t)column.len;
    if (is_inside)
        memcpy(value, (const uint8_t *)column.buf + at, size);
    PyBuffer_Release(&column);
    return is_inside;
}

static bool find_row(PyObject *section, size_t bucket, Span oid, size_t *row) {
    uint32_t bounds[2];
    Py_buffer oids;
    if (!read_column(section, names.starts, bucket * sizeof *bounds, sizeof bounds, bounds))
        return false;
    if (bounds[0] >= bounds[1] || !open_column(section, names.oids, &oids))
        return false;
    size_t low = bounds[0] / oid.size;
    size_t high = Py_MIN(bounds[1], (size_t)oids.len) / oid.size;
    int order = 1;
    while (low < high && order != 0) {
        *row = low + (high - low) / 2;
        order = memcmp(oid.data, (const uint8_t *)oids.buf + *row * oid.size, oid.size);
        if (order < 0)
            high = *row;
        else
            low = *row + 1;
    }
    PyBuffer_Release(&oids);
    return order == 0;
}

/* Returns a new reference to the object's section of a pack, which is None if it is not in memory. */
static PyObject *section_for(PyObject *listed, Span oid, size_t *bucket) {
    PyObject *sections = PyObject_GetAttr(listed, names.sections);
    Py_ssize_t count = sections ? PyList_Size(sections) : -1;
    PyObject *section = NULL;
    if (count >= 0) {
        /* The buckets of all the sections divide the first two bytes of an id evenly. */
        size_t position = (size_t)(oid.data[0] << 8 | oid.data[1]) * (size_t)count >> 8;
        PyObject *weak_reference = PyList_GetItem(sections, (Py_ssize_t)(position >> 8));
        section = weak_reference ? PyObject_CallNoArgs(weak_reference) : NULL;
        *bucket = position & 255;
    }
    Py_XDECREF(sections);
    return section;
}

/* Replaces `copy` if this pack has one of a low enough rank. */
static bool find_in_pack(PyObject *listed, Span oid, int rank_below, Copy *copy) {
    size_t bucket, row;
    Copy found = {.listed = listed};
    PyObject *section = section_for(listed, oid, &bucket);
    bool is_found = section && section != Py_None && find_row(section, bucket, oid, &row) &&
                    read_column(section, names.kinds, row, 1, &found.kinds_byte) &&
                    rank_of(found.kinds_byte) < rank_below &&
                    read_column(section, names.offsets, row * 8, 8, &found.offset) &&
                    read_column(section, names.crcs, row * 4, 4, &found.crc32);
    Py_XDECREF(section);
    if (is_found) {
        Py_INCREF(listed);
        Py_XDECREF(copy->listed);
        *copy = found;
    }
    return is_found;
}

static void move_to_front(PyObject *packs, PyObject *listed) {
    PyObject **items = PySequence_Fast_ITEMS(packs);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(packs); i++) {
        if (items[i] == listed) {
            memmove(items + 1, items, (size_t)i * sizeof *items);
            items[0] = listed;
            return;
        }
    }
}

/* Likewise for a list of packs. The one that has it moves to the front, and behind it the one that last had
 * a base of its deltas, since earlier versions of what is being read are likely to be there. */
static bool find_in_packs(PyObject *packs, Span oid, int rank_below, Copy *copy) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(packs); i++) {
        if (find_in_pack(PyList_GET_ITEM(packs, i), oid, rank_below, copy)) {
            if (i == 0)
                return true;
            PyObject *base_pack = PyObject_GetAttr(copy->listed, names.base_pack);
            if (!base_pack)
                return false;
            move_to_front(packs, base_pack);
            move_to_front(packs, copy->listed);
            Py_DECREF(base_pack);
            return true;
        }
        if (PyErr_Occurred())
            return false;
    }
    return false;
}

static PyObject *none_or_error(void) {
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyObject *locate_object(PyObject *packs, Span oid, int rank_below) {
    Copy copy = {0};
    PyObject *result = find_in_packs(packs, oid, rank_below, &copy)
                           ? Py_BuildValue("OKIB", copy.listed, (unsigned long long)copy.offset, copy.crc32,
                                           copy.kinds_byte)
                           : none_or_error();
    Py_XDECREF(copy.listed);
    return result;
}

/* Rebuilding */

/* The state of one walk along a chain of deltas. It owns the objects that are not in `sources`. */
typedef struct {
    const ChainSources *sources;
    size_t oid_bytes;
    size_t bytes_left;
    Inflater inflater;
    Copy current;
    PyObject *source;  /* of the current pack's bytes, once it has been asked for */
    PyObject *keys;    /* a list: for each delta on the way down, the key of its result */
    PyObject *deltas;  /* a list: each of those deltas, inflated */
    PyObject *content; /* at the end of the chain, and then of each version on the way up */
    PyObject *entry;   /* the first, as `(base, bytes)`, if it is valid at any place in any pack */
    uint8_t buffer[ENTRY_BYTES_MAX];
} Walk;

/* What the header of an entry says. */
typedef struct {
    int type;
    size_t size;
    uint64_t distance; /* of an OFS_DELTA */
    Span base_oid;     /* of a REF_DELTA */
} Header;

static bool spend(Walk *walk, size_t size) {
    if (size > walk->bytes_left)
        return false;
    walk->bytes_left -= size;
    return true;
}

/* Up to `length` bytes from the start of the current entry: fewer, or none, if the rest is not at hand. */
static Span peek(Walk *walk, size_t length) {
    PyObject *source = walk->source;
    uint64_t offset = walk->current.offset;
    Span found = {walk->buffer, 0};
    if (PyBytes_Check(source) && offset < span_of(source).size) {
        found.size = Py_MIN(length, span_of(source).size - offset);
        memcpy(walk->buffer, span_of(source).data + offset, found.size);
    }
#ifdef RWF_NOWAIT
    if (PyLong_Check(source)) {
        struct iovec target = {walk->buffer, length};
        ssize_t count = preadv2((int)PyLong_AsLong(source), &target, 1, (off_t)offset, RWF_NOWAIT);
        found.size = count > 0 ? (size_t)count : 0;
    }
#endif
    return found;
}

static bool take_header(Span *unread, size_t oid_bytes, Header *header) {
    if (!take_entry_header(unread, &header->type, &header->size) || header->size > OBJECT_BYTES_MAX)
        return false;
    if (header->type == REF_DELTA) {
        if (unread->size < oid_bytes)
            return false;
        header->base_oid = (Span){unread->data, oid_bytes};
        skip(unread, oid_bytes);
    } else if (header->type == OFS_DELTA) {
        uint8_t byte = 0x80;
        for (int count = 0; byte & 0x80; count++) {
            if (count == 8 || !take_byte(unread, &byte))
                return false;
            header->distance = (count ? (header->distance + 1) << 7 : 0) | (byte & 0x7f);
        }
    }
    return true;
}

/* Returns the current entry, inflated. Its stored bytes are in the walk's buffer until the next call. */
static PyObject *read_entry(Walk *walk, Header *header, Span *stored) {
    if (!walk->source) {
        PyObject *stem = PyObject_GetAttr(walk->current.listed, names.stem);
        walk->source = stem ? PyObject_CallOneArg(walk->sources->source_of, stem) : NULL;
        Py_XDECREF(stem);
        if (!walk->source)
            return NULL;
    }
    PyObject *inflated = NULL;
    Span unread = peek(walk, FIRST_READ_BYTES);
    if (take_header(&unread, walk->oid_bytes, header) && spend(walk, header->size)) {
        size_t header_bytes = (size_t)(unread.data - walk->buffer);
        size_t stream_bytes_max = header->size + header->size / 8 + 64;
        if (unread.size < stream_bytes_max) {
            size_t length = peek(walk, header_bytes + stream_bytes_max).size;
            unread.size = length > header_bytes ? length - header_bytes : 0;
        }
        inflated = inflate_exactly(&walk->inflater, &(Work){0}, &unread, header->size);
        *stored = (Span){walk->buffer, (size_t)(unread.data - walk->buffer)};
    }
    return inflated;
}

/* Moves on to the base of a delta, or takes its content if the job has just read that. */
static bool follow_base(Walk *walk, const Header *header, PyObject *base_oid) {
    Copy *current = &walk->current;
    if (header->type == OFS_DELTA) {
        if (header->distance == 0 || header->distance > current->offset)
            return false;
        current->offset -= header->distance;
        return true;
    }
    PyObject *content = PyDict_GetItemWithError(walk->sources->contents, base_oid);
    if (content || PyErr_Occurred()) {
        walk->content = Py_XNewRef(content);
        return content != NULL;
    }
    int rank = rank_of(current->kinds_byte);
    if (find_in_pack(current->listed, header->base_oid, Py_MAX(rank, 1), current))
        return true;
    if (rank == 0 || PyErr_Occurred())
        return false;
    PyObject *delta_pack = Py_NewRef(current->listed);
    bool is_found = find_in_packs(walk->sources->packs, header->base_oid, rank, current) &&
                    PyObject_SetAttr(delta_pack, names.base_pack, current->listed) == 0;
    Py_DECREF(delta_pack);
    Py_CLEAR(walk->source);
    return is_found;
}

/* Reads the current entry. If it is whole that ends the chain, and otherwise the walk moves to its base. */
static bool take_entry(Walk *walk, PyObject *key) {
    Header header = {0};
    Span stored;
    PyObject *inflated = read_entry(walk, &header, &stored);
    if (!inflated)
        return false;
    PyObject *base_oid = header.type == REF_DELTA
                             ? PyBytes_FromStringAndSize((const char *)header.base_oid.data, walk->oid_bytes)
                             : Py_NewRef(Py_None);
    bool can_go_on = base_oid != NULL;
    if (can_go_on && PyList_GET_SIZE(walk->keys) == 0 && header.type != OFS_DELTA) {
        walk->entry = Py_BuildValue("Oy#", base_oid, stored.data, (Py_ssize_t)stored.size);
        can_go_on = walk->entry != NULL;
    }
    if (header.type == REF_DELTA || header.type == OFS_DELTA) {
        can_go_on = can_go_on && PyList_Append(walk->keys, key) == 0 &&
                    PyList_Append(walk->deltas, inflated) == 0 && follow_base(walk, &header, base_oid);
    } else {
        can_go_on = can_go_on && header.type == kind_of(walk->current.kinds_byte);
        walk->content = Py_NewRef(inflated);
    }
    Py_XDECREF(base_oid);
    Py_DECREF(inflated);
    return can_go_on;
}

static PyObject *key_of(const Copy *copy) {
    PyObject *pack_key = PyObject_GetAttr(copy->listed, names.key);
    PyObject *offset = pack_key ? PyLong_FromUnsignedLongLong(copy->offset) : NULL;
    PyObject *key = offset ? PyNumber_Add(pack_key, offset) : NULL;
    Py_XDECREF(offset);
    Py_XDECREF(pack_key);
    return key;
}

/* Gathers deltas until it has the content at the end of the chain. */
static bool walk_down(Walk *walk) {
    while (!walk->content) {
        if (PyList_GET_SIZE(walk->keys) == CHAIN_ENTRIES_MAX)
            return false;
        PyObject *key = key_of(&walk->current);
        PyObject *waypoint = key ? PyObject_CallOneArg(walk->sources->waypoint_at, key) : NULL;
        bool can_go_on = waypoint != NULL;
        if (waypoint == Py_None) {
            can_go_on = take_entry(walk, key);
        } else if (waypoint) {
            walk->content = Py_NewRef(waypoint);
            can_go_on = PyBytes_Check(waypoint) && spend(walk, span_of(waypoint).size);
        }
        Py_XDECREF(waypoint);
        Py_XDECREF(key);
        if (!can_go_on)
            return false;
    }
    return PyBytes_Check(walk->content) && span_of(walk->content).size <= OBJECT_BYTES_MAX;
}

/* Applies the deltas, and appends each result to `versions` as `(key, content)`. */
static bool walk_up(Walk *walk, PyObject *versions) {
    for (Py_ssize_t i = PyList_GET_SIZE(walk->deltas) - 1; i >= 0; i--) {
        Delta delta;
        if (!parse_delta(span_of(PyList_GET_ITEM(walk->deltas, i)), &delta))
            return false;
        if (delta.result_size > OBJECT_BYTES_MAX || !spend(walk, delta.result_size))
            return false;
        PyObject *result = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)delta.result_size);
        bool is_applied = result && apply_delta(&delta, span_of(walk->content), storage_of(result));
        Py_XSETREF(walk->content, result);
        PyObject *version = is_applied ? PyTuple_Pack(2, PyList_GET_ITEM(walk->keys, i), result) : NULL;
        bool is_added = version && PyList_Append(versions, version) == 0;
        Py_XDECREF(version);
        if (!is_added)
            return false;
    }
    return true;
}

static bool matches_id(int kind, Span content, Span oid) {
    static const char *const kind_names[] = {NULL, "commit", "tree", "blob", "tag"};
    char text[32];
    int length = snprintf(text, sizeof text, "%s %zu", kind_names[kind], content.size);
    Span header = {(const uint8_t *)text, (size_t)length + 1}; /* with its NUL */
    uint8_t digest[OID_BYTES_MAX];
    return hash_spans(&(Work){0}, oid.size, header, content, digest) && memcmp(digest, oid.data, oid.size) == 0;
}

PyObject *rebuild_object(const ChainSources *sources, Span oid, size_t bytes_max) {
    Walk *walk = PyMem_Malloc(sizeof *walk);
    if (!walk)
        return PyErr_NoMemory();
    memset(walk, 0, offsetof(Walk, buffer));
    walk->sources = sources;
    walk->oid_bytes = oid.size;
    walk->bytes_left = bytes_max;
    walk->keys = PyList_New(0);
    walk->deltas = PyList_New(0);
    PyObject *versions = PyList_New(0);

    PyObject *result = NULL;
    if (walk->keys && walk->deltas && versions && find_in_packs(sources->packs, oid, ANY_RANK, &walk->current)) {
        int kind = kind_of(walk->current.kinds_byte);
        if (walk_down(walk) && walk_up(walk, versions) && matches_id(kind, span_of(walk->content), oid))
            result = Py_BuildValue("iOOOn", kind, walk->content, walk->entry ? walk->entry : Py_None, versions,
                                   (Py_ssize_t)(bytes_max - walk->bytes_left));
    }

    close_inflater(&walk->inflater);
    Py_XDECREF(versions);
    Py_XDECREF(walk->current.listed);
    Py_XDECREF(walk->source);
    Py_XDECREF(walk->keys);
    Py_XDECREF(walk->deltas);
    Py_XDECREF(walk->content);
    Py_XDECREF(walk->entry);
    PyMem_Free(walk);
    return result ? result : none_or_error();
}
