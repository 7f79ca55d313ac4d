// The connector's side of schemas/goalguard_schemas/{wire,reports,decisions}.py, which say what each field means.

export * from './constants.mjs'
export { AUTO_RESUMED_PAUSES as DEFERRALS, WORK_PAUSES as WAITS } from './constants.mjs'

/**
 * @typedef {'round' | 'call' | 'answer' | 'completion'} GateKind
 * @typedef {{ by: 'person' | 'model' | 'operator' | 'guard', revision: number, round: number,
 *   code: string | null }} Resumed
 * @typedef {{ id: string, revision: number, phase: string, armed: boolean, rounds: number, baseTokens: number,
 *   byModel: boolean, code: string | null, held: string | null, personRound: number | null,
 *   takenOver: boolean, resumed: Resumed | null }} Goal
 * @typedef {{ number: number, calls: number, fingerprints: string[], toolMs: number, polled: boolean,
 *   watched: boolean }} Round
 * @typedef {{ id: string, child: string, state: 'running' | 'settled' | 'lost' | 'acknowledged' }} Run
 * @typedef {{ meter: string, seq: number, gate?: { id: number, kind: GateKind }, heartbeat?: boolean,
 *   usage: Record<string, number[]>, calls?: Record<string, number>, [level: string]: unknown }} Report
 *
 * @typedef {{ id?: string, action: 'allow' | 'pause' | 'resume' | 'block' | 'deny', code: string, message: string,
 *   detail?: string, rule?: string | null, figures?: Record<string, number | string>,
 *   goal?: string | null, revision?: number | null }} Decision
 * @typedef {{ tokens: number | null, usd: number | null }} Reserve
 * @typedef {{ goal: string | null, bounds: Record<string, number | null>, fresh: Record<string, number>,
 *   overrunPercent: number | null, halted: boolean, share: number | null, shareUntil: number,
 *   unspent: Record<string, Reserve>,
 *   notices: boolean, offlineRounds: number, attendedCalls: number, deferJobs: boolean, deferChildren: boolean,
 *   deferMs: number | null, jobGraceMs: number | null, repeatedSteps: number | null, quiescence: boolean }} Allowance
 * @typedef {{ code: string, label: string, unit: 'rounds' | 'tokens' | 'usd' | 'ms', stops: 'rounds' | 'calls',
 *   restarts: 'goal' | 'act' | 'message' }} Counting
 * @typedef {{ code: string, message: string, detail: string, who: string | null,
 *   ends: 'release' | 'room' | 'person' }} Stop
 * @typedef {{ at: number, allowance: Allowance, stop?: Stop | null, counting: Record<string, Counting>,
 *   reserves: Record<string, { amount: Reserve, resetsAt: number, windowMs: number }>,
 *   prices: Record<string, number[]>, fallback: number[],
 *   listed: Record<string, { since: number, leastInput: number, rates: number[] }[]> }} Briefing
 * @typedef {{ name: string, label: string, unit: string, used: number | string, limit: number | string | null,
 *   resetsAt: number | null }} Gauge
 * @typedef {{ state: string, code: string | null, gauges: Gauge[], runs: Run[],
 *   wait: { jobs: string[], children: string[], since: number, until: number | null } | null }} Standing
 * @typedef {{ type: 'answer', meter: string, seq: number, serial: number, cause: string, control: number, quietMs: number,
 *   gate: number | null, decision: Decision | null, allowance: Allowance, stop?: Stop | null,
 *   standing: Standing | null }} Answer
 */
