/* zlib and the hashes, borrowed from Python.
 *
 * Linking to zlib and OpenSSL in the usual way would need their development packages at install time.
 * Python has both loaded already, for its `zlib` and `hashlib` modules, so their functions are looked up at
 * import instead, and declared here by hand. Some builds of Python hide those symbols. There the modules
 * themselves are called, which costs about a microsecond more for each object.
 */
#include "checker.h"

#include <dlfcn.h>

/* A library that is found stays open for good. */
static void *open_library(const char *path) {
    return dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}

/* Calls a function of a module, with no arguments. */
static PyObject *call_module(const char *module_name, const char *function_name) {
    PyObject *module = PyImport_ImportModule(module_name);
    if (!module)
        return NULL;
    PyObject *result = PyObject_CallMethod(module, function_name, NULL);
    Py_DECREF(module);
    return result;
}

/* zlib */

enum { Z_OK = 0, Z_STREAM_END = 1, Z_FINISH = 4 };

typedef struct {
    int (*init)(ZStream *stream, const char *version, int stream_bytes);
    int (*reset)(ZStream *stream);
    int (*inflate)(ZStream *stream, int flush);
    int (*end)(ZStream *stream);
} Zlib;

static Zlib zlib;

bool link_zlib(const char *path) {
    void *library = open_library(path);
    if (!library)
        return false;
    Zlib found = {
        dlsym(library, "inflateInit_"),
        dlsym(library, "inflateReset"),
        dlsym(library, "inflate"),
        dlsym(library, "inflateEnd"),
    };
    if (!found.init || !found.reset || !found.inflate || !found.end)
        return false;
    zlib = found;
    return true;
}

static bool start_stream(Inflater *inflater) {
    if (inflater->is_open)
        return zlib.reset(&inflater->stream) == Z_OK;
    /* zlib compares only the major version, and the size of the structure. */
    inflater->is_open = zlib.init(&inflater->stream, "1", (int)sizeof(ZStream)) == Z_OK;
    return inflater->is_open;
}

void close_inflater(Inflater *inflater) {
    if (inflater->is_open)
        zlib.end(&inflater->stream);
}

static PyObject *inflate_directly(Inflater *inflater, Work *work, Span input, size_t size, size_t *used) {
    if (!start_stream(inflater))
        return NULL;
    PyObject *content = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!content)
        return NULL;
    ZStream *stream = &inflater->stream;
    stream->next_in = input.data;
    stream->avail_in = (unsigned)input.size;
    stream->next_out = storage_of(content);
    stream->avail_out = (unsigned)size;
    begin_work(work, size);
    int status = zlib.inflate(stream, Z_FINISH);
    end_work(work);
    if (status != Z_STREAM_END || stream->avail_out != 0)
        Py_CLEAR(content);
    *used = input.size - stream->avail_in;
    return content;
}

static PyObject *inflate_through_python(Span input, size_t size, size_t *used) {
    PyObject *inflater = call_module("zlib", "decompressobj");
    if (!inflater)
        return NULL;
    /* A limit of 0 would mean no limit, so allow one byte too many. */
    PyObject *content = PyObject_CallMethod(inflater, "decompress", "y#n", input.data,
                                            (Py_ssize_t)input.size, (Py_ssize_t)size + 1);
    if (!content && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear(); /* A bad stream is for the Python checker to report. */
    PyObject *has_ended = content ? PyObject_GetAttrString(inflater, "eof") : NULL;
    PyObject *unused = has_ended ? PyObject_GetAttrString(inflater, "unused_data") : NULL;
    if (unused && has_ended == Py_True && span_of(content).size == size)
        *used = input.size - span_of(unused).size;
    else
        Py_CLEAR(content);
    Py_XDECREF(unused);
    Py_XDECREF(has_ended);
    Py_DECREF(inflater);
    return content;
}

PyObject *inflate_exactly(Inflater *inflater, Work *work, Span *input, size_t size) {
    /* No sane stream is longer. One that is padded with empty blocks would cost time that no budget counts. */
    Span stream = {input->data, Py_MIN(input->size, size + size / 8 + 64)};
    size_t used = 0;
    PyObject *content = zlib.inflate ? inflate_directly(inflater, work, stream, size, &used)
                                     : inflate_through_python(stream, size, &used);
    if (content)
        skip(input, used);
    return content;
}

/* Hashes. These are OpenSSL's low-level functions. They use the processor's SHA instructions as its EVP
 * functions do, but allocate nothing and take no lock. */

/* Room for a SHA_CTX (96 bytes) or a SHA256_CTX (112 bytes). */
typedef struct {
    uint64_t opaque[32];
} HashContext;

typedef struct {
    int (*init)(HashContext *context);
    int (*update)(HashContext *context, const void *data, size_t size);
    int (*final)(uint8_t *digest, HashContext *context);
} Hash;

static Hash sha1, sha256;

bool link_hashes(const char *path) {
    void *library = open_library(path);
    if (!library)
        return false;
    Hash found[] = {
        {dlsym(library, "SHA1_Init"), dlsym(library, "SHA1_Update"), dlsym(library, "SHA1_Final")},
        {dlsym(library, "SHA256_Init"), dlsym(library, "SHA256_Update"), dlsym(library, "SHA256_Final")},
    };
    for (size_t i = 0; i < 2; i++) {
        if (!found[i].init || !found[i].update || !found[i].final)
            return false;
    }
    sha1 = found[0];
    sha256 = found[1];
    return true;
}

static bool update_through_python(PyObject *hasher, Span data) {
    PyObject *result = PyObject_CallMethod(hasher, "update", "y#", data.data, (Py_ssize_t)data.size);
    bool is_updated = result != NULL;
    Py_XDECREF(result);
    return is_updated;
}

static bool hash_through_python(size_t oid_bytes, Span header, Span body, uint8_t *digest) {
    PyObject *hasher = call_module("hashlib", oid_bytes == SHA1_BYTES ? "sha1" : "sha256");
    if (!hasher)
        return false;
    PyObject *result = NULL;
    if (update_through_python(hasher, header) && update_through_python(hasher, body))
        result = PyObject_CallMethod(hasher, "digest", NULL);
    Py_DECREF(hasher);
    if (!result)
        return false;
    memcpy(digest, span_of(result).data, oid_bytes);
    Py_DECREF(result);
    return true;
}

bool hash_spans(Work *work, size_t oid_bytes, Span header, Span body, uint8_t *digest) {
    const Hash *hash = oid_bytes == SHA1_BYTES ? &sha1 : &sha256;
    if (!hash->init)
        return hash_through_python(oid_bytes, header, body, digest);
    HashContext context;
    begin_work(work, body.size);
    bool is_hashed = hash->init(&context) && hash->update(&context, header.data, header.size) &&
                     hash->update(&context, body.data, body.size) && hash->final(digest, &context);
    end_work(work);
    return is_hashed;
}
