/* A hash table of what is known about each object id, with open addressing and linear probing.
 *
 * A tree has many links, and nearly all of them are vouched for by its delta base. Keeping them here, as
 * pointers into the tree, saves making a Python object for each.
 */
#include "checker.h"

enum { INITIAL_CAPACITY_BITS = 8, GROWTH_BITS = 2 };

/* Random, and set at import. The ids in a tree are whatever its author chose, so without a secret key a
 * push could make them all collide. */
uint64_t oid_hash_key[OID_HASH_KEY_WORDS];

/* Multiply-shift hashing, over the id's 32-bit words. */
static inline size_t home_slot(const OidTable *table, const uint8_t *oid, size_t oid_bytes) {
    uint64_t sum = oid_hash_key[0];
    for (size_t i = 0; i < oid_bytes / 4; i++) {
        uint32_t word;
        memcpy(&word, oid + 4 * i, 4);
        sum += word * oid_hash_key[i + 1];
    }
    /* Mix once more, or ids that count upwards could fall into long runs of slots. */
    sum = (sum ^ (sum >> 32)) * 0x9E3779B97F4A7C15u;
    return (size_t)(sum >> table->hash_shift);
}

static inline OidFacts *probe(const OidTable *table, const uint8_t *oid, size_t oid_bytes) {
    size_t index = home_slot(table, oid, oid_bytes);
    while (table->slots[index].oid && memcmp(table->slots[index].oid, oid, oid_bytes) != 0)
        index = (index + 1) & (table->capacity - 1);
    return &table->slots[index];
}

/* The slot that holds an id, or the free one where it belongs. */
static OidFacts *find_slot(const OidTable *table, const uint8_t *oid) {
    /* With a constant length, the compiler unrolls the hash and the comparison. */
    return table->oid_bytes == SHA1_BYTES ? probe(table, oid, SHA1_BYTES) : probe(table, oid, SHA256_BYTES);
}

static bool grow(OidTable *table) {
    OidTable larger = *table;
    larger.capacity <<= GROWTH_BITS;
    larger.hash_shift -= GROWTH_BITS;
    larger.slots = PyMem_RawCalloc(larger.capacity, sizeof(OidFacts));
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < table->capacity; i++) {
        if (table->slots[i].oid)
            *find_slot(&larger, table->slots[i].oid) = table->slots[i];
    }
    PyMem_RawFree(table->slots);
    *table = larger;
    return true;
}

bool oid_table_init(OidTable *table, size_t oid_bytes) {
    table->capacity = (size_t)1 << INITIAL_CAPACITY_BITS;
    table->hash_shift = 64 - INITIAL_CAPACITY_BITS;
    table->count = 0;
    table->oid_bytes = oid_bytes;
    table->slots = PyMem_RawCalloc(table->capacity, sizeof(OidFacts));
    return table->slots != NULL;
}

void oid_table_free(OidTable *table) {
    PyMem_RawFree(table->slots);
}

OidFacts *oid_table_get(OidTable *table, const uint8_t *oid) {
    if (table->count >= table->capacity / 2 && !grow(table))
        return NULL;
    OidFacts *facts = find_slot(table, oid);
    if (!facts->oid) {
        facts->oid = oid;
        table->count++;
    }
    return facts;
}
