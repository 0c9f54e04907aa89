// Empty arrays, whose pointers lie just past their blocks; with ARENA, operators of the program's own.
#include <cstdlib>
#include <string>

#if defined ARENA
alignas(16) static char arena[1 << 16];
static size_t used;
void *operator new(size_t size) { return arena + (used += (size + 15) & ~15) - ((size + 15) & ~15); }
void operator delete(void *) noexcept {}
void operator delete(void *, size_t) noexcept {}
#endif

struct alignas(64) Wide {
    ~Wide() {}
};

std::string *volatile strings;
Wide *volatile wide;
long *volatile number;
volatile int none;

__attribute__((noinline)) void kept() { strings = new std::string[none], wide = new Wide[none]; }
__attribute__((noinline)) void lost() { strings = new std::string[none], strings = nullptr; }

int main() {
    lost();
    kept();
    for (int i = 0; i < 100; i++)
        number = new long, delete number;
}
