// The chunks that crates/report/src/html writes, and what the scripts make of them. `null` is "not measured".

export type Amount = [weight: number, samples: number];
export type Place = [file: number, line: number];
/** A place as the JSON of the commands gives it. */
export type Spot = { function: string; file: string | null; line: number | null; called_from?: Spot | null };
/** A label beside a line of source. */
export type Mark = { label: string; file: number; line: number };
export type Measure = { unit: string; whole: Amount };

export type PackedFunction = [
  name: string,
  aliases: string,
  module: number | null,
  place: Place | null,
  inlined: boolean,
  system: boolean,
  twin: number | null,
  uncounted: string | null,
];

export type Tables = {
  title: string;
  version: string;
  runs: { seconds: number | null; status: number | null }[];
  functions: PackedFunction[];
  files: { path: string; source: "found" | "edited" | "missing" | null }[];
  modules: { path: string; counted: boolean; uncounted: string | null }[];
  scopes: { metric: string; task: string; label: string; total: number | null }[];
  leftOut: string[];
};

export type Fn = {
  id: number;
  name: string;
  aliases: string;
  module: number | null;
  place: Place | null;
  inlined: boolean;
  system: boolean;
  /** The function that stands for this one and for its inlined copies in trees. */
  identity: number;
  uncounted: string | null;
};

export type Stacks = { measure: Measure; note: string | null; paths: [back: number, fn: number, self: Amount][] };

export type Latency = {
  id: number;
  calls: number;
  /** Nanoseconds: the minimum, the median, 99% and the maximum. */
  quantiles: (number | null)[];
  powers: [power: number, calls: number][];
};

type ScopeFacts = {
  measure: Measure | null;
  description: string | null;
  totalTitle: string;
  instructions: number | null;
  warnings: string[];
  latencies: Latency[];
  stacks: Stacks | null;
};

export type PackedScope = ScopeFacts & {
  rows: [number, Amount, Amount, Amount, number | null, number, number | null][];
  arcs: Arc[];
};

/** Kinds: 0 is a call, 1 leads to an inlined copy, and 2 is a call by inlined code, which its holder has too. */
export type Arc = [caller: number, callee: number, kind: number, calls: number | null, time: Amount | null];

export type Row = {
  fn: Fn;
  self: Amount;
  total: Amount;
  system: Amount;
  calls: number | null;
  /** The calls that counted code made: a lower bound where `calls` is unknown. */
  seen: number;
  instructions: number | null;
};

/** The numbers for one choice of metric and task. */
export type Scope = ScopeFacts & {
  number: number;
  rows: Row[];
  rowOf: Map<number, Row>;
  arcs: Arc[];
  calls: number | null;
};

export type Branch = [column: number | null, taken: number | null, notTaken: number | null];
export type Line = [
  line: number,
  count: number | null,
  instructions: number | null,
  self: Amount,
  withLibraries: Amount,
  total: Amount,
  calls: number | null,
  branches: Branch[],
  regions: [column: number, count: number][],
];
export type FileLines = [lines: Line[], calls: [[line: number, callee: number], number][]];
export type LineIndex = {
  measure: Measure | null;
  files: { file: number; own: Amount; instructions: number | null }[];
  byTime: [file: number, Line][];
  byCount: [file: number, Line][];
};

export type TreeNode = {
  fn: Fn;
  parent: TreeNode | null;
  children: TreeNode[];
  self: Amount;
  total: Amount;
  inlined: boolean;
  recursive: boolean;
  foldsTo: TreeNode[];
  /** Where the cursor goes from here on meeting each function. */
  steps: Map<number, TreeNode>;
};

/** What the address bar holds. An empty value is the default, and is left out. */
export type State = Record<
  | "view"
  | "fn"
  | "metric"
  | "task"
  | "sort"
  | "search"
  | "ignore"
  | "unfold"
  | "fold"
  | "invert"
  | "under"
  | "zoom"
  | "file"
  | "line"
  | "item"
  | "cache",
  string
>;

export type Context = { state: State; scope: Scope; metric: string; selected: Fn | undefined };

export type View = {
  name: string;
  title: string;
  /** Whether the list of functions stands beside it. */
  withFunctions?: boolean;
  /** Whether it ignores the choice of a process or thread. */
  wholeProfile?: boolean;
  hasData: (scope: Scope) => boolean;
  /** The function to show while none is selected. */
  fallback?: (context: Context) => Fn | undefined;
  /** A sentence for the overview. */
  finding?: () => Promise<Child>;
  render: (context: Context) => Child | Promise<Child>;
};

export type Child = Node | string | null | undefined | false | Child[];
