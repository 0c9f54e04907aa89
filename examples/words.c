// Counts the words of a made-up text. It has one mistake that makes it slow; docs/guide.md finds it.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORDS = 1000000, VOCABULARY = 20000, BUCKETS = 1 << 16 };

struct entry {
    struct entry *next;
    long count;
    char word[8];
};

static struct entry *buckets[BUCKETS];

static unsigned hash(const char *word) {
    unsigned sum = 0;
    for (; *word; word++)
        sum = sum + *word;
    return sum % BUCKETS;
}

struct entry *find(const char *word) {
    struct entry **bucket = &buckets[hash(word)];
    for (struct entry *entry = *bucket; entry; entry = entry->next)
        if (strcmp(entry->word, word) == 0)
            return entry;
    struct entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        abort();
    strcpy(entry->word, word);
    entry->next = *bucket;
    return *bucket = entry;
}

// Spells a pseudo-random one of the vocabulary's words.
void next_word(char *word) {
    static unsigned long long state = 1;
    state = state * 6364136223846793005 + 1442695040888963407;
    unsigned number = (state >> 33) % VOCABULARY * 7919;
    for (int letter = 0; letter < 6; letter++, number /= 26)
        word[letter] = 'a' + number % 26;
    word[6] = 0;
}

int main(void) {
    struct entry *commonest = NULL;
    for (int i = 0; i < WORDS; i++) {
        char word[8];
        next_word(word);
        struct entry *entry = find(word);
        entry->count++;
        if (!commonest || entry->count > commonest->count)
            commonest = entry;
    }
    printf("%s occurs %ld times\n", commonest->word, commonest->count);
}
