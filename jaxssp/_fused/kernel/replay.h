// lsvi-adaptive by replay, on sparse features. See `agents/_replay/`.
#pragma once

#include "sparse_model.h"

namespace jaxssp {

constexpr bool kEscapes = JAXSSP_ESCAPES;  // An overdue episode has random actions.

struct Agent {
  using Team = Warp;
  using Sight = jaxssp::Sight;

  static constexpr Real kTraceDecay = 0.8, kNoiseSlowing = 10, kMostSlowing = 0.15;
  static constexpr Real kMostCrowding = 8, kReplayRate = 0.6, kDamping = 0.5, kOwnRate = 0.4;
  static constexpr Real kRuinous = 4, kTriesFactor = 0.7;
  static constexpr int kNoAction = -1;

  // The rows of a replay: a stretch, the state that it led to, and then the new step's two.
  static constexpr int kStretch = 16, kOwn = kStretch + 1, kRows = kOwn + 2;

  struct Arrays {
    Sight ring;
    int32_t* action;
    Real *cost, *tallies;
    bool* at_goal;
    int capacity, dim;

    void find(const Branch& call) {
      const Branch memory = call["progress.state.agent_state"], history = memory["history"];
      ring.find(history);
      history.find("action", action);
      history.find("cost", cost);
      history.find("at_goal", at_goal);
      memory.find("model.tallies", tallies);
      capacity = history.length("cost", 1);
      dim = memory.length("model.tallies", 1);
    }
  };

  struct Scalars {
    const Real* bonus_scale;
    Payments::Arrays paid;
    SumArrays information;
    Real *weights, *squared_norm;
    uint32_t* replays;
    int32_t* latest;
    bool *is_open, *finite;

    void find(const Branch& settings, const Branch& memory) {
      settings.find("bonus_scale", bonus_scale);
      paid.find(memory["payments"]);
      memory.find_sum("information", information);
      memory.find("model.weights.values", weights);
      memory.find("model.weights.squared_norm", squared_norm, !kBinary);
      memory.find("model.replays", replays);
      memory.find("latest", latest);
      memory.find("is_open", is_open);
      memory.find("finite", finite);
    }
  };

  struct Memory {
    Payments paid;
    Outlook outlook;  // As of the last action.
    Sums<1> information;
    Real bonus_scale, squared_norm;
    int32_t latest;
    bool is_open, finite;
  };

  using Column = Real[kPadded<kRows>];

  struct Scratch {
    Column weight[A], novelty[A], costs[A], squares[A], mask[A], action;
    Column estimate, value, is_greedy, own_novelty, slowing, error;
    int64_t entry[kRows];  // In the ring's arrays.
    int places[kOwn * M];  // Of the weights that the stretch's steps change, and then the new one.
    uint32_t sharers[kStretch * M];
    Real changes[kOwn * M], own_shares[M];
  };

  // What `act` saw last. The model follows it.
  struct alignas(16) Here {
    int32_t indices[M];
    Real values[M];
    bool mask[A];
  };

  static size_t own_bytes(int dim) { return sizeof(Here) + Model::bytes(dim); }

  const Arrays& x;
  int64_t seed;
  Memory& memory;
  char* own;
  Scratch& scratch;
  Model model = {own + sizeof(Here), x.tallies + seed * x.dim * 3, x.dim};

  INLINE Sight last_seen() const {
    Here* here = reinterpret_cast<Here*>(own);
    return {here->indices, here->values, here->mask};
  }

  template <Direction kDirection>
  INLINE void exchange(const Scalars& all) const {
    memory.bonus_scale = all.bonus_scale[seed];
    memory.paid.copy_payments<kDirection>(all.paid, seed);
    copy_sums<kDirection>(memory.information, all.information, seed);
    if (!kBinary) copy<kDirection>(memory.squared_norm, all.squared_norm[seed]);
    copy<kDirection>(memory.latest, all.latest[seed]);
    copy<kDirection>(memory.is_open, all.is_open[seed]);
    copy<kDirection>(memory.finite, all.finite[seed]);
    Team::each(x.dim, [&](int place) {
      copy<kDirection>(model.lines[place].weight, all.weights[seed * x.dim + place]);
      copy<kDirection>(model.replays[place], all.replays[seed * x.dim + place]);
      if (kDirection == kRead) model.refresh_line(place);
    });
  }

  INLINE int act(const Sight& tile, Key stream, int step) const {
    const Sight here = tile.row(seed);
    Team::alone([&] { last_seen().set(here); });
    const Payments& paid = memory.paid;
    const bool* mask = here.mask;
    const Outlook outlook = Outlook::hopeful(paid, memory.information.value[0], memory.bonus_scale);
    memory.outlook = outlook;
    Line<Real> sums[A];
    model.sum_lines(here, sums);
    const Values<Real> q(outlook, [&](int a) { return sums[a]; }, [&](int a) { return mask[a]; });
    Real ruinous = kInfinity;
    UNROLL for (int a = 0; a < A; a++)
      ruinous = least(q.hopeful[a], ruinous);
    ruinous += kRuinous * paid.typical_episode();

    // Of the bearable actions: the best, the least tried, and the mean of their tries.
    int best = A, rarest = A, count = 0;
    Real best_q = 0, most_novel = 0, tries = 0;
    UNROLL for (int a = 0; a < A; a++) {
      if (!mask[a] || q.hopeful[a] > ruinous) continue;
      if (!count || q.hopeful[a] < best_q) best = a, best_q = q.hopeful[a];
      if (!count || q.novelty[a] > most_novel) rarest = a, most_novel = q.novelty[a];
      tries += 1 / or_one(q.novelty[a]);
      count++;
    }
    const Real due = kTriesFactor * greatest(outlook.scale, memory.bonus_scale) *
                     (std::log(2 * (tries / count)) - 1);
    const int action = most_novel * due > 1 ? rarest : best;
    return kEscapes && count ? paid.escaping(action, x.dim, mask, stream, step) : action;
  }

  INLINE int64_t entry_of(int time) const {
    const int place = time % x.capacity;
    return seed * x.capacity + place + (place < 0 ? x.capacity : 0);
  }

  // Unlike a `Driver`'s, each step here starts where the last one ended, or after the goal.
  INLINE void write_rows(int action, Real cost, bool at_goal, const Sight& upcoming) const {
    Team::each(2, [&](int next) {
      const int64_t entry = entry_of(memory.latest + next);
      x.ring.row(entry).set(next && !at_goal ? upcoming : last_seen());
      x.action[entry] = next ? kNoAction : action;
      x.cost[entry] = next ? 0 : cost;
      x.at_goal[entry] = !next && at_goal;
    });
  }

  // Fills the scratch's columns up to `action`, for the stretch that begins at `first`.
  INLINE void read_rows(int first) const {
    const int64_t start = entry_of(first), newest = entry_of(memory.latest);
    Team::each(kRows, [&](int row) {
      int64_t entry = row < kOwn ? start + row : newest + row - kOwn;
      scratch.entry[row] = entry -= entry < (seed + 1) * x.capacity ? 0 : x.capacity;
      Line<Real> sums[A];
      model.sum_lines(x.ring.row(entry), sums);
      scratch.action[row] = x.action[entry];
      UNROLL for (int a = 0; a < A; a++) {
        scratch.weight[a][row] = sums[a].weight;
        scratch.novelty[a][row] = sums[a].novelty;
        scratch.costs[a][row] = sums[a].costs;
        scratch.squares[a][row] = sums[a].squares;
        scratch.mask[a][row] = x.ring.mask[entry * A + a];
      }
    });
  }

  // Fills its next columns, up to `slowing`. See `_history._errors` and `_slowing`.
  INLINE void evaluate_rows() const {
    const Real typical = memory.paid.typical_episode();
    Team::each(kPadded<kRows> / kLanes, [&](int pack) {
      const int first = pack * kLanes;
      const auto line = [&](int a) {
        return Line<Pack>{load(scratch.weight[a] + first), load(scratch.novelty[a] + first),
                          load(scratch.costs[a] + first), load(scratch.squares[a] + first)};
      };
      const auto is_allowed = [&](int a) { return load(scratch.mask[a] + first) > 0; };
      const Values<Pack> q(memory.outlook, line, is_allowed);
      const Pack action = load(scratch.action + first);
      Pack estimate = {}, hopeful = {}, novelty = {}, variance = {}, others = all(kInfinity);
      Pack zero_if_finite = {};  // A minimum can drop a NaN.
      UNROLL for (int a = 0; a < A; a++) {
        const auto is_taken = action == Real(a);
        estimate = is_taken ? q.plain[a] : estimate;
        hopeful = is_taken ? q.hopeful[a] : hopeful;
        novelty = is_taken ? q.novelty[a] : novelty;
        variance = is_taken ? q.variance[a] : variance;
        others = is_taken ? others : least(q.hopeful[a], others);
        zero_if_finite += is_allowed(a) ? q.hopeful[a] - q.hopeful[a] : Pack{};
      }
      const Pack taken = least(hopeful, estimate);
      const Pack value = greatest(action < 0 ? others : least(taken, others), Pack{});
      const Pack noise = variance / (typical * typical);
      store(scratch.estimate + first, estimate + zero_if_finite);
      store(scratch.value + first, value + zero_if_finite);
      store(scratch.is_greedy + first, taken <= others ? all(1) : Pack{});
      store(scratch.own_novelty + first, novelty);
      store(scratch.slowing + first,
            least(kNoiseSlowing * noise, all(kMostSlowing)) / or_one(novelty));
    });
  }

  INLINE Real error_of(int row, Real surcharge) const {
    const int64_t entry = scratch.entry[row];
    const Real onward = x.at_goal[entry] ? 0 : scratch.value[row + 1];
    return x.cost[entry] + surcharge + onward - scratch.estimate[row];
  }

  // Sets the `places` of a step to those of the weights of a row, or to the spare place.
  INLINE void locate(int step, int row, bool is_valid) const {
    const int64_t entry = scratch.entry[row];
    const uint32_t action = x.action[entry], features = x.dim / A;
    const Sight own = x.ring.row(entry);
    const uint32_t limit = is_valid && action < A ? features : 0, spare = x.dim;
    int places[M];
    for (int i = 0; i < M; i++) {
      const uint32_t index = own.indices[i];
      places[i] = (index < limit) & (kBinary || own.values[i] != 0) ? index * A + action : spare;
    }
    for (int i = 0; i < M; i++) scratch.places[step * M + i] = places[i];
  }

  // Sets the changes that the stretch makes. Its rows before `oldest` are not in the ring.
  INLINE void replay(int oldest, Real surcharge, Real slowing) const {
    const auto is_replayed = [&](int row) { return row >= oldest && scratch.action[row] >= 0; };
    Team::each(kStretch, [&](int row) {
      scratch.error[row] = is_replayed(row) ? error_of(row, surcharge) : 0;
      const bool carries = is_replayed(row) && !x.at_goal[scratch.entry[row]];
      scratch.estimate[row] = carries ? kTraceDecay * scratch.is_greedy[row + 1] : 0;
      locate(row, row, is_replayed(row));
    });
    Team::alone([&] {
      Real traced = scratch.error[kStretch - 1];
      UNROLL for (int row = kStretch - 2; row >= 0; row--)
        scratch.error[row] = traced = std::fma(scratch.estimate[row], traced, scratch.error[row]);
    });

    const int* places = scratch.places;
    uint32_t *counts = model.replays, *sharers = scratch.sharers;
    Team::each(kStretch * M, [&](int i) { sharers[i] = counts[places[i]]; });
    Team::each(kStretch * M, [&](int i) { Team::add(counts[places[i]], 1u); });
    Team::each(kStretch * M, [&](int i) { sharers[i] = counts[places[i]] - sharers[i]; });
    Team::each(kStretch, [&](int row) {
      const Real divisor = kDamping + scratch.slowing[row] * slowing, error = scratch.error[row];
      for (int i = 0; i < M; i++) {
        const Real rate = kReplayRate / (Real(int(scratch.sharers[row * M + i])) + divisor);
        scratch.changes[row * M + i] = rate * direction(row, i) * error;
      }
    });
  }

  // See `SparseWeights.shares`.
  INLINE Real direction(int row, int i) const {
    if (kBinary) return 1;
    return x.ring.values[scratch.entry[row] * M + i] / or_one(memory.squared_norm);
  }

  // Sets the changes that the new step makes.
  INLINE void learn(Real error) const {
    Team::alone([&] { locate(kStretch, kOwn, true); });
    const int* places = scratch.places + kStretch * M;
    Team::each(M, [&](int i) {
      int copies = 0;
      for (int other = 0; other < M; other++) copies += places[other] == places[i];
      scratch.own_shares[i] = Real(1) / copies;
      const Real share = kBinary ? scratch.own_shares[i] : direction(kOwn, i);
      scratch.changes[kStretch * M + i] = kOwnRate / (1 + scratch.slowing[kOwn]) * share * error;
    });
  }

  INLINE void apply_changes(Real cost, Real square) const {
    const int* places = scratch.places + kStretch * M;
    const Presence presence(x.ring.row(scratch.entry[kOwn]));
    Team::alone([&] {
      Line<Real>* const table = model.lines;
      UNROLL for (int i = 0; i < kOwn * M; i++)
        Team::add(table[scratch.places[i]].weight, scratch.changes[i]);
      for (int i = 0; i < M; i++) {
        if (places[i] == x.dim) continue;
        const Real share = presence[i] * scratch.own_shares[i];
        Real* const tallies = model.tallies + 3 * places[i];
        Team::add(tallies[0], share);
        Team::add(tallies[1], share * cost);
        Team::add(tallies[2], share * square);
      }
    });
    Team::each(M, [&](int i) {
      if (places[i] != x.dim) model.refresh_line(places[i]);
    });
  }

  INLINE void include_norm() const {
    const auto [indices, values, mask] = last_seen();
    Real norm = 0;
    for (int i = 0; i < M; i++) {
      for (int j = 0; j < M; j++) norm += indices[i] == indices[j] ? values[i] * values[j] : 0;
    }
    memory.squared_norm = greatest(memory.squared_norm, norm);
  }

  INLINE bool observe(int action, Real cost, bool at_goal, const Sight& upcoming) const {
    Payments& paid = memory.paid;
    paid.add(cost, at_goal);
    write_rows(action, cost, at_goal, upcoming.row(seed));
    if (!kBinary) include_norm();

    const int latest = memory.latest, held = latest < x.capacity - 2 ? latest : x.capacity - 2;
    const float draw = float(int32_t(uint32_t(latest) * 2654435769u >> 8)) * 0x1p-24f;
    const int first = latest - int((draw * draw) * (draw * draw) * float(held)) + 1 - kStretch;
    read_rows(first);
    evaluate_rows();

    const Real surcharge = paid.surcharge(), error = error_of(kOwn, surcharge);
    const Real fading = root(greatest(paid.time() / x.capacity, Real(1)));
    const Real density = greatest(4 * (Real(draw) * draw * draw), 1 / kMostCrowding);
    replay(latest - held - first, surcharge, fading / density);
    learn(error);
    const Real novelty = scratch.own_novelty[kOwn], known = 1 - novelty;
    apply_changes(cost, error * error * (known * known * known));

    paid.foreign_steps += !scratch.is_greedy[kOwn];
    memory.information.add(0, novelty);
    memory.latest++;
    memory.is_open = !at_goal;
    memory.finite = std::isfinite(error);
    return false;
  }

  INLINE void plan(const Sight&) const {}

  INLINE int status() const { return memory.finite ? kRunning : kNotFinite; }
};

}  // namespace jaxssp
