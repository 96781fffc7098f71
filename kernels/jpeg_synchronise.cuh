// Searching for the decoder's state at the start of every chunk.
//
// A decoder that starts from a guess falls into step by chance, and from then on is right. Each chunk remembers the
// starts that it was decoded from as "trials", and each trial leads to one of the next chunk, so they form trails that
// merge. A wrong trail sooner or later overshoots a block, and is forgotten. The search ends when one trail crosses the
// span. That trail is very likely the right one, and jpeg_mend makes sure.
#pragma once
#include "jpeg_prefix.cuh"
#include "jpeg_skim.cuh"

namespace jpeg {

// These were tuned with tests/backends/test_cuda_jpeg_work.py.
constexpr int SLOTS = 12;                // trials that a chunk remembers; they fill the shared memory
constexpr int GUESS_SLOTS = 10;          // the others are kept for trails that are under way
constexpr int FIRST_GUESSING_ROUND = 5;  // most spans are done before it, and more guesses would only add work
constexpr int BLIND_CHUNKS = 4;          // in which a trail from a guess need not be right yet
constexpr int ENTRY_ROUNDS = 8;          // for which the search insists on a state before each flat area
constexpr int MAX_ROUNDS = 64;           // noise needs about 40; in a damaged file no trail crosses the damage

// In place of a slot. A trial leads to PENDING until it is decoded.
constexpr u32 PENDING = SLOTS, NONE = SLOTS + 1;

// A packed state, the blocks that end in the chunk, and the next chunk's slot.
struct Trial {
    u32 bits;

    static constexpr u32 FREE = ~0u;
    static __device__ __forceinline__ u32 packed(u32 start, u32 blocks, u32 next) {
        return start | blocks << 16 | next << 28;
    }
    __device__ __forceinline__ u32 start() const { return bits & 0xFFFF; }
    __device__ __forceinline__ u32 blocks() const { return bits >> 16 & 0xFFF; }
    __device__ __forceinline__ u32 next() const { return bits >> 28; }
};

// A chunk to decode. A guess has no slot: it is rarely right at once, so only where it leads is remembered.
struct Job {
    u16 start;
    u8 chunk, slot;
};

// Most bits are those of AC coefficients, and a guess that lags is put right by the block's end, so each turn is
// first tried at its first coefficient. Blocks that are filled to their last need the very coefficient.
__device__ __forceinline__ u16 guess(const Scan& scan, int chunk, int number) {
    const int turns = scan.last_turn - scan.first_turn + 1;
    const u32 mixed = (u32(chunk) * 256 + number) * 0x9E3779B1u;
    if (number < turns) return State{0, STEP, scan.first_turn + number}.packed();
    return State{int(mixed >> 20 & 7), (mixed >> 26) * STEP, scan.first_turn + number % turns}.packed();
}

// In shared memory. The chunk after the span only holds where trails lead. The whole group calls `clear`,
// `extend` and `choose`.
struct Trails {
    u32 trials[SLOTS][SPAN_CHUNKS + 1];
    u32 used[SPAN_CHUNKS + 2];  // a bit for each slot
    u8 chosen[SPAN_CHUNKS + 1];

    __device__ __forceinline__ Trial at(int chunk, u32 slot) const { return {trials[slot][chunk]}; }

    // Where the chunk's chosen trial leads.
    __device__ __forceinline__ u32 lead(int chunk) const {
        return chunk < 0 || chosen[chunk] == NONE ? NONE : at(chunk, chosen[chunk]).next();
    }

    __device__ __forceinline__ u32 find(int chunk, u32 start) const {
        for (u32 left = used[chunk]; left; left &= left - 1) {
            if (at(chunk, __ffs(left) - 1).start() == start) return __ffs(left) - 1;
        }
        return NONE;
    }

    // Threads try the slots in one order, so those that add the same start get the same slot.
    __device__ __forceinline__ u32 add(int chunk, u32 start, int slots) {
        for (int slot = 0; slot < slots; ++slot) {
            const u32 old = atomicCAS(&trials[slot][chunk], Trial::FREE, Trial::packed(start, 0, PENDING));
            if (old == Trial::FREE) atomicOr(&used[chunk], 1u << slot);
            if (old == Trial::FREE || Trial{old}.start() == start) return slot;
        }
        return NONE;
    }

    __device__ __forceinline__ void clear() {
        const int own = threadIdx.x;
        if (own <= SPAN_CHUNKS + 1) used[own] = 0;
        if (own > SPAN_CHUNKS) return;
        chosen[own] = NONE;
        for (int slot = 0; slot < SLOTS; ++slot) trials[slot][own] = Trial::FREE;
    }

    // Notes the result of each thread's job, if it has one. Where a wrong trail leads is as good as a new guess.
    __device__ __forceinline__ void extend(bool has_job, Job job, Skimmed result) {
        const bool goes_on = has_job && job.slot != NONE && !result.overshoots;
        const bool is_chosen = goes_on && job.slot == chosen[job.chunk];
        u32 next = has_job ? find(job.chunk + 1, state_of(result.end)) : NONE;
        // Chosen trails go first, to get the slot that `choose` keeps free.
        for (int pass = 0; pass < 2; ++pass) {
            __syncthreads();
            if (has_job && next == NONE && is_chosen == (pass == 0)) {
                next = add(job.chunk + 1, state_of(result.end), goes_on ? SLOTS : GUESS_SLOTS);
            }
        }
        if (has_job && job.slot != NONE) {
            // A trial that found no room is tried again.
            next = !goes_on ? NONE : next == NONE ? PENDING : next;
            atomicExch(&trials[job.slot][job.chunk], Trial::packed(job.start, blocks_of(result.end), next));
        }
        __syncthreads();
    }

    // Forgets the trails that lead nowhere, and has each chunk choose a trial: the one that its predecessor's leads to,
    // else the one that it had, else any. Each step carries these changes one chunk further, and decodes nothing.
    __device__ __forceinline__ void choose(int count) {
        const int own = threadIdx.x;
        const bool exists = own <= count;
        for (;;) {
            u32 kept = 0, choice = NONE;
            if (exists) {
                for (u32 left = used[own]; left; left &= left - 1) {
                    const int slot = __ffs(left) - 1;
                    kept |= ((used[own + 1] | 1 << PENDING) >> at(own, slot).next() & 1) << slot;
                }
                const u32 led = lead(own - 1);
                choice = kept >> led & 1 ? led : kept >> chosen[own] & 1 ? chosen[own] : kept ? __ffs(kept) - 1 : NONE;
            }
            if (!__syncthreads_or(exists && (kept != used[own] || choice != chosen[own]))) {
                // Only now is it sure that no chosen trail runs through the trial that a full chunk gives up.
                const bool is_full = __popc(kept) == SLOTS;
                if (!__syncthreads_or(is_full)) return;
                if (is_full) kept ^= 1 << (SLOTS - 1 - (choice == SLOTS - 1));
            }
            u32 dropped = exists ? used[own] ^ kept : 0;
            if (exists) used[own] = kept, chosen[own] = choice;
            for (; dropped; dropped &= dropped - 1) trials[__ffs(dropped) - 1][own] = Trial::FREE;
            __syncthreads();
        }
    }
};

}  // namespace jpeg

// jpeg_synchronise: find a likely start for every chunk that is not flat.
//   scratch   gets Chunk::start and Chunk::end. Each end follows from its start, unless that is UNKNOWN.
//   owners    the image of each span
// Launch: SPAN_THREADS threads; one group for each span.
extern "C" __global__ void __launch_bounds__(jpeg::SPAN_THREADS, 4)
    jpeg_synchronise(unsigned char* scratch, jpeg::Progress* progress, const jpeg::Image* __restrict__ images,
                     const int* __restrict__ owners, const unsigned char* __restrict__ files) {
    using namespace jpeg;
    __shared__ Table tables[6];
    __shared__ u32 staged[SPAN_CHUNKS * STAGED_WORDS + READ_AHEAD_WORDS];
    __shared__ Trails trails;
    __shared__ Job jobs[SPAN_THREADS];
    __shared__ int job_count;
    __shared__ Votes flats, breaks;
    const Image& image = images[owners[blockIdx.x]];
    const int first = (blockIdx.x - image.first_group[3]) * (SPAN_CHUNKS - OVERLAP_CHUNKS), own = threadIdx.x;
    const int chunk_count = progress[owners[blockIdx.x]].chunks;
    const int count = min(chunk_count - first, SPAN_CHUNKS), overlap = first ? OVERLAP_CHUNKS : 0;
    if (count <= overlap) return;

    const Scan scan = scan_to_skim(image, files, tables, staged, scratch);
    const u32* stream = at<u32>(scratch, image.stream);
    load_tables(tables, at<Table>(scratch, image.tables), 2 * image.components);
    stage_chunks(staged, stream, first, count);
    trails.clear();
    const bool is_searched = own < count && !is_flat(scan, stream, first + own);
    if (own == 0) job_count = 0;
    flats.cast(!is_searched);
    // Trails start blind after a flat area, and at the span's start unless that is the scan's.
    const int flat_before = flats.last_up_to(own);
    const int sighted_chunks = first == 0 && flat_before < 0 ? MAX_ROUNDS + 1 : own - flat_before;
    const bool precedes_flat = own + 1 < count && flats.first_from(own) == own + 1;
    if (first + own == 0) trails.add(0, first_state(scan), SLOTS);
    int guesses = first + own == 0, new_guesses = is_searched && first + own > 0;

    bool is_broken, is_done = false;
    for (int round = 0; round < MAX_ROUNDS && !is_done; ++round) {
        // A job adds at most one trial, so the pending ones fit. Guesses share the threads that are left.
        for (u32 left = is_searched ? trails.used[own] : 0; left; left &= left - 1) {
            const u8 slot = __ffs(left) - 1;
            const Trial trial = trails.at(own, slot);
            if (trial.next() == PENDING) jobs[atomicAdd(&job_count, 1)] = {u16(trial.start()), u8(own), slot};
        }
        if (const int guessers = __syncthreads_count(new_guesses)) {
            new_guesses = min(new_guesses, (SPAN_THREADS - job_count + guessers - 1) / guessers);
            __syncthreads();
            const int place = new_guesses ? atomicAdd(&job_count, new_guesses) : 0;
            for (int job = place; job < min(place + new_guesses, SPAN_THREADS); ++job) {
                jobs[job] = {guess(scan, first + own, guesses++), u8(own), NONE};
            }
            __syncthreads();
        }

        // Jobs are packed into as few warps as hold them. Groups take different warps first, to use all schedulers.
        const int number = (own + 32 * blockIdx.x) % SPAN_THREADS;
        const bool has_job = number < job_count;
        const Job job = has_job ? jobs[number] : Job{};
        Skimmed result{};
        if (has_job) result = skim(scan, first + job.chunk, job.chunk, job.start);
        result.overshoots &= first + job.chunk < chunk_count - 1;  // spare bytes may follow the last block
        trails.extend(has_job, job, result);
        if (own == 0) job_count = 0;
        trails.choose(count);

        // The right trail may never reach the first chunks after a blind start, so ever more of them are left to
        // jpeg_mend. It takes flat areas one after another unless it has some state to enter each with.
        const int blind_chunks = max(round - 2, BLIND_CHUNKS);
        const bool is_decoded = is_searched && trails.lead(own) < SLOTS;
        const bool follows = is_searched && (first + own == 0 || trails.lead(own - 1) == trails.chosen[own]);
        is_broken = is_searched && !(is_decoded && follows);
        const bool matters =
            sighted_chunks > blind_chunks + is_decoded || (precedes_flat && !is_decoded && round < ENTRY_ROUNDS);
        is_done = !breaks.cast(is_broken && matters);
        const bool is_near = is_searched && breaks.last_up_to(own) >= max(own - 1, 0);
        new_guesses = is_near && round + 1 >= FIRST_GUESSING_ROUND ? 1 + 2 * (round + 1 - FIRST_GUESSING_ROUND) : 0;
    }

    // jpeg_mend would follow a trail that breaks off, and it is likely wrong. But if the search has failed, any state
    // is better than none, because jpeg_mend can then work on many chunks at once.
    breaks.cast(is_broken);
    if (own < overlap || own >= count) return;
    const bool is_kept = trails.lead(own) < SLOTS && (!is_done || breaks.first_from(own + 1) >= flats.first_from(own));
    Chunk& chunk = at<Chunk>(scratch, image.chunks)[first + own];
    if (is_kept) {
        const Trial trial = trails.at(own, trails.chosen[own]);
        chunk.start = trial.start(), chunk.end = trails.at(own + 1, trial.next()).start() | trial.blocks() << 16;
    } else {
        chunk.start = UNKNOWN, chunk.end = is_searched && !is_done ? guess(scan, 0, 0) : UNKNOWN;
    }
}
