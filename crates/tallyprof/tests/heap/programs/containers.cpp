// The forms of new and delete, containers, and an exception.
#include <cstdio>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#define SITE extern "C" __attribute__((noinline))

struct alignas(128) Wide { char bytes[128]; };
void *volatile sink;
std::vector<int> *survivor;
template <class T> T *seen(T *block) { sink = block; sink = nullptr; return block; }

SITE void forms() {
    delete seen(new long);
    delete[] seen(new char[0]);
    delete[] seen(new (std::nothrow) int[25]);
    delete seen(new Wide);
}

SITE void containers() {
    std::map<int, std::string> names;
    std::vector<std::unique_ptr<int>> numbers;
    for (int i = 0; i < 100; i++) names[i] = std::string(40, 'x'), numbers.push_back(std::make_unique<int>(i));
    seen(&names), seen(&numbers);
}

SITE void throwing() {
    try { throw std::runtime_error("a message too long to lie in the string itself"); } catch (const std::exception &) {}
}

SITE void kept() { survivor = new std::vector<int>(10); }
SITE void leaking() { seen(new std::vector<std::string>(3, std::string(99, 'y'))); }

int main() {
    forms(), containers(), throwing(), kept(), leaking();
    std::puts("done");
}
