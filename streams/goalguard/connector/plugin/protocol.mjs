// The connector's side of schemas/goalguard_schemas/{wire,reports,decisions}.py, which say what each field means.

export const PATH = '/v1/connect'
export const PROTOCOL = 'goalguard.v1'
export const HEARTBEAT_MS = 5_000
export const CONTACT_MS = 15_000
export const MAX_MODELS = 32
export const MAX_WORK = 64
export const MAX_RUNS = 64
export const MAX_FINGERPRINTS = 32

export const ID = /^[A-Za-z0-9_.:@~+=-]{1,128}$/
export const CODE = /^[A-Za-z0-9_-]{1,64}$/
export const MODEL_NAME = /^[A-Za-z0-9_.:@~+=/-]{1,160}$/
/** Ends the name under which a model's estimated tokens are reported. */
export const ESTIMATED = '~estimated'

/** Pauses for pending work. */
export const WAITS = ['jobs-pending', 'subagents-pending']
/** Every pause that goalguard will lift by itself. */
export const DEFERRALS = [...WAITS, 'budget-wait', 'out-of-contact']

/**
 * @typedef {'round' | 'call' | 'completion'} GateKind
 * @typedef {{ by: 'person' | 'model' | 'operator' | 'guard', revision: number, round: number,
 *   code: string | null }} Resumed
 * @typedef {{ id: string, revision: number, phase: string, armed: boolean, rounds: number, baseTokens: number,
 *   byModel: boolean, code: string | null, held: string | null, personRound: number | null,
 *   takenOver: boolean, resumed: Resumed | null }} Goal
 * @typedef {{ number: number, calls: number, fingerprints: string[], toolMs: number }} Round
 * @typedef {{ id: string, child: string, state: 'running' | 'settled' | 'lost' | 'acknowledged' }} Run
 * @typedef {{ meter: string, seq: number, gate?: { id: number, kind: GateKind }, heartbeat?: boolean,
 *   usage: Record<string, number[]>, [level: string]: unknown }} Report
 *
 * @typedef {{ id?: string, action: 'allow' | 'pause' | 'resume' | 'block' | 'deny', code: string, message: string,
 *   goal?: string | null, revision?: number | null }} Decision
 * @typedef {{ lastRound: number | null, mark: number | null, ceiling: number | null }} Bounds
 * @typedef {{ goal: string | null, bounds: Bounds, fresh: Bounds, share: number | null, shareUntil: number,
 *   notices: boolean, offlineRounds: number, attendedCalls: number, deferJobs: boolean, deferChildren: boolean,
 *   deferMs: number | null, quiescence: boolean }} Allowance
 * @typedef {{ name: string, unit: string, used: number | string, limit: number | string | null,
 *   resetsAt: number | null }} Gauge
 * @typedef {{ state: string, code: string | null, gauges: Gauge[], runs: Run[],
 *   wait: { jobs: string[], children: string[], since: number, until: number | null } | null }} Standing
 * @typedef {{ type: 'answer', meter: string, seq: number, serial: number, cause: string, control: number,
 *   gate: number | null, decision: Decision | null, allowance: Allowance, standing: Standing | null }} Answer
 */
