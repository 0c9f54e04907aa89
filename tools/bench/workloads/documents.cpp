// Writes a document with nlohmann's JSON library, reads it back, patches it and converts it to CBOR.
#include <cstdio>
#include <nlohmann/json.hpp>

using nlohmann::json;

int main() {
    json people = json::array();
    for (int id = 0; id < 3000; id++) {
        people.push_back({{"id", id},
                          {"name", "person \"" + std::to_string(id * 7919 % 1000) + "\" \xc3\xa9"},
                          {"height", 1.5 + id % 53 / 97.0},
                          {"tags", {id % 2 == 0, nullptr, -id}}});
    }
    size_t bytes = 0;
    for (int indent = -1; indent < 7; indent++) {
        std::string text = people.dump(indent);
        json read = json::parse(text);
        read[indent + 1]["name"] = "changed";
        bytes += text.size() + json::diff(people, read).size() + json::from_cbor(json::to_cbor(read)).size();
    }
    std::printf("%zu\n", bytes);
}
