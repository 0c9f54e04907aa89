// A pool that carves its blocks from chunks of malloc, and a wrapper that passes its calls on through a pointer.
#include <stdlib.h>

#define SITE __attribute__((noipa))

struct pool { char *chunk, *chunks[100]; size_t used; int count; } pool;
void *volatile sink;

SITE void *pool_get(struct pool *pool, size_t size) {
    if (!pool->chunk || pool->used + size > 4096) pool->chunk = pool->chunks[pool->count++] = malloc(4096), pool->used = 0;
    pool->used += size;
    return pool->chunk + pool->used - size;
}
SITE void pool_put(struct pool *pool, void *block) { sink = block; }
SITE void pool_empty(struct pool *pool) { while (pool->count) free(pool->chunks[--pool->count]); }

SITE void *with_header(size_t size) { return (char *)malloc(size + 16) + 16; }
void *(*hook)(size_t) = with_header;
SITE void *hooked_alloc(size_t size) { return hook(size); }
SITE void hooked_free(void *block) { free((char *)block - 16); }

SITE void pooled(void) { for (int i = 0; i < 500; i++) pool_put(&pool, pool_get(&pool, 48)); pool_empty(&pool); }
SITE void hooked(void) { for (int i = 0; i < 5; i++) hooked_free(hooked_alloc(10)); sink = hooked_alloc(33); sink = 0; }

int main(void) { pooled(), hooked(); }
