// The comment after "gdb:" lists what is printed at that line.
#include <atomic>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#define KEEP __attribute__((noipa))

volatile long sunk;
KEEP void sink(long value) { sunk = sunk + value; __asm__ volatile("" ::: "memory"); }

namespace shop {
enum class Size : unsigned char { Small, Large = 200 };
int opened = 3;
thread_local long visits = 40;

struct Item { int price; };
struct Basket : Item {
    static int made;
    Size size;
    std::atomic<int> users{2};
    KEEP int total(int count) const {
        sink(count); // gdb: count, price, this->price, size, shop::opened, visits, shop::Basket::made
        return count * price + int(size);
    }
};
int Basket::made = 8;

template <typename T> KEEP T larger(T left, T right) {
    sink(1); // in a template
    return left > right ? left : right;
}

KEEP long over(long value) { sink(value); return value + 1; }
KEEP long over(const char *text) { sink(*text); return *text; }
}

KEEP long count(const std::string &name, const std::vector<int> &items, const shop::Item &item) {
    sink(item.price); // gdb: item.price
    return name.size() + items.size() + item.price;
}

KEEP std::string greet(int times) { return std::string(times, 'o'); }

KEEP int risky(int value) {
    if (value % 3 == 0) throw std::runtime_error("three");
    return value;
}

KEEP int guarded(int value) {
    try {
        return risky(value) + greet(value).size(); // tried
    } catch (const std::exception &) {
        sink(value); // caught
        return 0;
    }
}

int main(int argc, char **) {
    shop::Basket basket;
    basket.price = 6 + argc, basket.size = shop::Size::Large;
    shop::visits += argc, shop::opened += argc, shop::Basket::made += argc;
    long sum = basket.total(argc) + basket.total(argc + 4) + shop::larger(argc, -4 * argc) + shop::larger(0.5 * argc, 2.5 * argc);
    sum += count("a name that is too long to be kept inline", {3, 1, argc}, basket) + shop::over(argc) + shop::over("x");
    for (int value = argc; value <= 6; value++) sum += guarded(value);
    std::printf("%ld\n", sum);
}
