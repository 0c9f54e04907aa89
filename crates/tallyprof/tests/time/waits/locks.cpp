#include "turns.h"
#include <mutex>
#include <shared_mutex>

namespace bank {
std::mutex busy, calm;
struct Ledger { long balance; std::shared_mutex lock; } ledger;
std::recursive_mutex again;
}

extern "C" {
TURNS(busy, std::lock_guard guard(bank::busy), std::unique_lock guard(bank::busy), )
TURNS(ledger, std::unique_lock guard(bank::ledger.lock), std::shared_lock guard(bank::ledger.lock), )
TURNS(again, std::scoped_lock guard(bank::again), std::scoped_lock guard(bank::again), )
}

int main() {
    for (int pass = 0; pass < 100000; pass++)
        std::lock_guard guard(bank::calm);
    turns all[] = {OF(busy), OF(ledger), OF(again)};
    play(all, 3);
}
