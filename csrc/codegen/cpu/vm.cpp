#include "codegen/cpu/vm.h"

#include <algorithm>
#include <utility>

namespace gk::cpu {
namespace {

using vec::Code;
using vec::Instruction;
using vec::kNone;

// Points per routine call: enough to hide the call, and few enough for the values to stay in L1.
constexpr int64_t kChunk = 1024;
// Longer rows go one at a time, so that what is uniform along them is not written out.
constexpr int64_t kLongestPackedRow = 255;

// The part of a tile that the values hold: whole rows one after another, or a piece of one row.
struct Chunk {
  int64_t row, rows, column, columns;
};

bool isArithmetic(const Instruction& instruction) {
  return instruction.code >= Code::Add && instruction.code <= Code::ToHalf;
}

bool walksAlongStream(const Instruction& instruction) {
  const Code code = instruction.code;
  return (code == Code::Load && !instruction.uniform) || code == Code::Store ||
         code == Code::Prefetch || code == Code::Accumulate;
}

bool isPlainLoad(const Instruction& instruction) {
  return instruction.code == Code::Load && !instruction.uniform && instruction.mask == kNone &&
         instruction.operands[0] == kNone && byteWidth(instruction.storage) >= 4;
}

// The uniform values that only arithmetic reads. Their first lane stands for all.
std::vector<bool> repeatedValues(const vec::Program& program) {
  std::vector<bool> repeated;
  for (const Instruction& instruction : program) {
    repeated.push_back(instruction.uniform);
    for (const int input : instruction.inputs()) {
      if (input != kNone && !isArithmetic(instruction)) repeated[input] = false;
    }
  }
  return repeated;
}

// Gives each value a place in the scratch, reusing those of values that are dead.
class Slots {
 public:
  explicit Slots(int64_t start) : end_(start) {}

  int64_t end() const { return end_; }

  // The extra line keeps equal positions of different values in different cache sets.
  int64_t reserve(int64_t bytes) { return std::exchange(end_, end_ + bytes + kCacheLine); }

  int64_t borrow(vec::Type type) {
    std::vector<int64_t>& free = free_[isWide(type)];
    if (free.empty()) return reserve(kChunk * byteWidth(type));
    const int64_t slot = free.back();
    free.pop_back();
    return slot;
  }

  void giveBack(vec::Type type, int64_t slot) {
    std::vector<int64_t>& free = free_[isWide(type)];
    if (std::ranges::count(free, slot) == 0) free.push_back(slot);
  }

 private:
  int64_t end_;
  std::array<std::vector<int64_t>, 2> free_;
};

class Interpreter final : public Loop {
 public:
  Interpreter(const vec::Program& program, const Routines& routines)
      : program_(program), routines_(routines) {
    const std::vector<int> lastUse = vec::lastUses(program);
    const std::vector<bool> repeated = repeatedValues(program);
    const auto firstStore =
        std::ranges::find(program, Code::Store, &Instruction::code) - program.begin();
    for (int id = 0; id < std::ssize(program); ++id) {
      const Instruction& instruction = program[id];
      Operation operation{.id = id,
                          .inputs = instruction.inputs(),
                          .routine = routines.find(instruction),
                          .used = lastUse[id] != id,
                          .inPlace = isPlainLoad(instruction) && lastUse[id] <= firstStore,
                          .repeated = repeated[id]};
      if (instruction.code == Code::Reduce) operation.finish = routines.findFinish(instruction);
      for (size_t i = 0; i < operation.inputs.size(); ++i) {
        const int input = operation.inputs[i];
        if (input == kNone || !repeated[input]) continue;
        operation.repeatedInputs |= 1 << i;
        if (program[input].code == Code::Constant) operation.constantInputs |= 1 << i;
      }
      (instruction.code == Code::Constant ? constants_ : operations_).push_back(operation);
    }
    assignSlots(lastUse, repeated);
  }

  int64_t scratchBytes() const override { return scratchBytes_; }

  void run(vec::Tile& tile, std::byte* scratch) const override {
    const int64_t rows =
        tile.columns > kLongestPackedRow ? 1 : std::min(kChunk / tile.columns, tile.rows);
    const int64_t columns = std::min(kChunk, tile.columns);
    std::byte** values = valuesIn(scratch);
    values[kNone] = nullptr;
    for (size_t id = 0; id < slots_.size(); ++id) values[id] = scratch + slots_[id];
    for (const Operation& operation : constants_) {
      const Instruction& constant = program_[operation.id];
      routines_.fill(values[operation.id], byteWidth(constant.type), constant.bits,
                     operation.repeated ? 1 : rows * columns);
    }
    for (int64_t row = 0; row < tile.rows; row += rows) {
      for (int64_t column = 0; column < tile.columns; column += columns) {
        runChunk({row, std::min(rows, tile.rows - row), column,
                  std::min(columns, tile.columns - column)},
                 tile, scratch);
      }
    }
  }

 private:
  struct Operation {
    int id;
    std::array<int, 4> inputs;
    Routine routine;
    Routine finish = nullptr;
    bool used;
    // A load that may be read where it lies, because no store comes before its last reader.
    bool inPlace;
    bool repeated;
    // As Arguments::repeated. In a chunk of several rows only constants repeat.
    uint8_t repeatedInputs = 0;
    uint8_t constantInputs = 0;
  };

  // The scratch starts with the address of each result, after a null for kNone.
  static std::byte** valuesIn(std::byte* scratch) {
    return reinterpret_cast<std::byte**>(scratch) + 1;
  }

  int64_t totalsOf(const Instruction& instruction) const {
    return instruction.compensated ? 2 * routines_.lanes : routines_.lanes;
  }

  void assignSlots(const std::vector<int>& lastUse, const std::vector<bool>& repeated) {
    // Constants and a Reduce's totals last from one chunk to the next.
    const auto persists = [&](int id) {
      return program_[id].code == Code::Constant || program_[id].code == Code::Reduce;
    };
    Slots slots(roundUp((std::ssize(program_) + 1) * int64_t{sizeof(void*)}, kCacheLine));
    for (int id = 0; id < std::ssize(program_); ++id) {
      const vec::Type type = program_[id].type;
      const bool small = repeated[id] || program_[id].code == Code::Reduce;
      slots_.push_back(
          persists(id) ? slots.reserve((small ? totalsOf(program_[id]) : kChunk) * byteWidth(type))
                       : slots.borrow(type));
      const auto release = [&](int value) {
        if (value != kNone && lastUse[value] == id && !persists(value))
          slots.giveBack(program_[value].type, slots_[value]);
      };
      std::ranges::for_each(program_[id].inputs(), release);
      release(id);
    }
    scratchBytes_ = slots.end();
  }

  void runChunk(const Chunk& chunk, vec::Tile& tile, std::byte* scratch) const {
    std::byte** values = valuesIn(scratch);
    const bool oneRow = chunk.rows == 1;
    Arguments arguments{};
    for (const Operation& operation : operations_) {
      const Instruction& instruction = program_[operation.id];
      const int64_t columns = operation.repeated && oneRow ? 1 : chunk.columns;
      arguments.result = scratch + slots_[operation.id];
      for (size_t i = 0; i < operation.inputs.size(); ++i)
        arguments.inputs[i] = values[operation.inputs[i]];
      arguments.repeated = oneRow ? operation.repeatedInputs : operation.constantInputs;
      arguments.function = &instruction.function;
      if (instruction.stream != kNone || instruction.code == Code::Column) {
        arguments.count = columns;
        values[operation.id] = runByRow(operation, arguments, chunk, tile);
        continue;
      }
      arguments.count = chunk.rows * columns;
      operation.routine(arguments);
      if (instruction.code == Code::Require && *static_cast<int32_t*>(arguments.result) != 0)
        tile.fault = static_cast<int64_t>(instruction.bits);
    }
  }

  // Returns where the result is.
  std::byte* runByRow(const Operation& operation, Arguments& arguments, const Chunk& chunk,
                      const vec::Tile& tile) const {
    const Instruction& instruction = program_[operation.id];
    const vec::Cursor cursor = instruction.code == Code::Column ? vec::Cursor{chunk.column, 0}
                                                                : tile.cursors[instruction.stream];
    const int64_t width = byteWidth(instruction.storage);
    intptr_t at = cursor.at + chunk.row * cursor.rowStep +
                  (walksAlongStream(instruction) ? chunk.column * width : 0);
    if (operation.inPlace && (chunk.rows == 1 || cursor.rowStep == chunk.columns * width))
      return reinterpret_cast<std::byte*>(at);

    auto* result = static_cast<std::byte*>(arguments.result);
    for (int64_t row = 0; row < chunk.rows; ++row, at += cursor.rowStep) {
      arguments.memory = reinterpret_cast<void*>(at);
      // The errors lie as the totals do.
      if (instruction.compensated)
        arguments.errors =
            reinterpret_cast<void*>(at - cursor.at + tile.cursors[instruction.stream + 1].at);
      arguments.result =
          operation.used ? result + row * chunk.columns * byteWidth(instruction.type) : nullptr;
      if (instruction.code == Code::Position) {
        routines_.fill(arguments.result, byteWidth(instruction.type), at, arguments.count);
      } else if (instruction.code == Code::Reduce) {
        arguments.result = result;
        reduce(operation, arguments, chunk.column == 0,
               chunk.column + chunk.columns == tile.columns);
      } else {
        operation.routine(arguments);
      }
      for (size_t i = 0; i < operation.inputs.size(); ++i) {
        if (operation.inputs[i] == kNone) continue;
        arguments.inputs[i] = static_cast<const std::byte*>(arguments.inputs[i]) +
                              chunk.columns * byteWidth(program_[operation.inputs[i]].type);
      }
    }
    return result;
  }

  void reduce(const Operation& operation, const Arguments& arguments, bool startsRow,
              bool endsRow) const {
    const Instruction& instruction = program_[operation.id];
    if (startsRow)
      routines_.fill(arguments.result, byteWidth(instruction.type),
                     identityBits(instruction.combiner, instruction.type), totalsOf(instruction));
    operation.routine(arguments);
    if (endsRow) operation.finish(arguments);
  }

  const vec::Program& program_;
  const Routines& routines_;
  std::vector<Operation> constants_, operations_;
  // By instruction: where in the scratch its result goes.
  std::vector<int64_t> slots_;
  int64_t scratchBytes_ = 0;
};

}  // namespace

std::unique_ptr<Loop> interpret(const vec::Program& program, const Routines& routines) {
  return std::make_unique<Interpreter>(program, routines);
}

}  // namespace gk::cpu
