// The chunks that crates/report/src/html writes, and what the scripts make of them. `null` is "not measured".

export type Amount = [weight: number, samples: number, doubt: number];
/** Exact, a lower bound in brackets, an estimate, or unknown. */
export type Count = number | [atLeast: number] | [about: number, mark: "~"] | null;
export type SourceLine = [file: number, line: number];
/** A place as the JSON of the commands gives it. */
export type Spot = {
  function: string;
  file: string | null;
  line: number | null;
  module?: string | null;
  called_from?: Spot | null;
};
export type Measure = { unit: string; whole: Amount };

/** The selection. A view fills in what it needs and the place leaves open. */
export type Place = {
  fn?: Fn;
  file?: number;
  line?: number;
  /** In the machine code of `holder`, which `fn` may be inlined into. The address is in hexadecimal. */
  instruction?: { holder: Fn; address: string };
};

export type PackedFunction = [
  name: string,
  aliases: string,
  module: number | null,
  source: SourceLine | null,
  inlined: boolean,
  system: boolean,
  twin: number | null,
  uncounted: string | null,
  neverRan: boolean,
];

/** Whether a file's text is in the page, or why not. `edited` is one of several versions that were recorded. */
export type SourceState = "found" | "edited" | "changed" | "unverified" | "missing" | "no-room";

export type Tables = {
  title: string;
  version: string;
  runs: { seconds: number | null; status: number | null }[];
  functions: PackedFunction[];
  /** `allFunctions` says that every function with code in the file is among `functions`. */
  files: { path: string; source: SourceState | null; allFunctions: boolean }[];
  /** `noCode` says why none of its machine code could be read. */
  modules: { path: string; counted: boolean; noCode: string | null }[];
  scopes: { metric: string; task: string; label: string; total: number | null }[];
  withoutSources: boolean;
  leftOut: string[];
};

export type Fn = {
  id: number;
  name: string;
  aliases: string;
  module: number | null;
  /** Where it is defined. */
  source: SourceLine | null;
  inlined: boolean;
  system: boolean;
  /** The function that stands for this one and for its inlined copies, clones and pieces. */
  identity: number;
  /** It stands for others, whose code is elsewhere. */
  hasCopies: boolean;
  uncounted: string | null;
  neverRan: boolean;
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
  /** Whether the functions and arcs have the times of timed calls, while stacks and lines have those of samples. */
  isTimedAndSampled: boolean;
  instructions: Count;
  calls: Count;
  warnings: string[];
  latencies: Latency[];
  stacks: Stacks | null;
  arcs: Arc[];
};

export type PackedScope = ScopeFacts & {
  rows: [number, Amount, Amount, Amount, Count, Count, Amount | null][];
};

/** Kinds: 0 is a call, 1 leads to an inlined copy, and 2 is a call by inlined code, which its holder has too. */
export type Arc = [caller: number, callee: number, kind: number, calls: Count, time: Amount | null];

export type Row = {
  fn: Fn;
  self: Amount;
  total: Amount;
  system: Amount;
  calls: Count;
  instructions: Count;
  /** Its samples in code that the compiler gave no line. */
  unplaced: Amount | null;
};

/** The numbers for one choice of metric and task. */
export type Scope = ScopeFacts & { number: number; rows: Row[]; rowOf: Map<number, Row>; span?: SpanFigures };

/** In seconds from the start of the recording. */
export type Span = { from: number; to: number };

/** What a scope of a span has in place of chunks. */
export type SpanFigures = Span & {
  index: LineIndex;
  files: Map<number, FileLines>;
  /** The time at each sampled address in the machine code of a function. */
  addresses: (fn: number) => Record<"self" | "total", Map<string, Amount>>;
};

export type Timeline = Span & {
  resolution: number;
  note: string | null;
  unit: string;
  /** One that only idled `isLeftOut` of the other views. */
  threads: { label: string; process: number; processLabel: string; isLeftOut: boolean }[];
  stretches: (Span & { thread: number; fn: number | null; label: string })[];
  frames: [fn: number, source: SourceLine | null, address: string | null][];
  stacks: [back: number, frame: number][];
};

/** Times are in microseconds, each `start` from the one before. `kind` is twice the state, and 1 more in the kernel. */
export type PackedSamples = Record<
  "stack" | "thread" | "start" | "length" | "weight" | "count" | "doubt" | "kind",
  number[]
>;

export type SampledStack = {
  number: number;
  fn: Fn;
  source: SourceLine | null;
  address: string | null;
  caller: SampledStack | undefined;
  callees: SampledStack[];
  /** The nearest at or above it that is not inlined, and the nearest that is the user's. */
  holder: SampledStack | undefined;
  users: SampledStack | undefined;
};

export type Branch = [column: number | null, taken: Count, notTaken: Count];
export type Region = [column: number, count: number];
export type PackedLine = [
  number: number,
  count: Count,
  instructions: Count,
  times: [self: Amount, withLibraries: Amount, total: Amount] | null,
  calls: Count,
  branches: Branch[],
  regions: Region[],
  holders: number[],
  sampled: [fn: number, address: string | null] | null,
];
export type Line = {
  number: number;
  count: Count;
  instructions: Count;
  self: Amount;
  withLibraries: Amount;
  total: Amount;
  calls: Count;
  branches: Branch[];
  regions: Region[];
  /** The functions whose machine code has it, costliest first. */
  holders: number[];
  /** The function that most of its samples were in, and their commonest address in the first holder. */
  fn?: number;
  address?: string | null;
};
export type CallSite = [line: number, callee: number, calls: Count];
export type PackedFileLines = [lines: PackedLine[], sites: CallSite[]];
export type FileLines = { lines: Map<number, Line>; sites: CallSite[] };
export type LineIndex = {
  measure: Measure | null;
  files: { file: number; own: Amount; instructions: number | null }[];
  byTime: [file: number, PackedLine][];
  byCount: [file: number, PackedLine][];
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
  | "file"
  | "line"
  | "address"
  | "metric"
  | "task"
  | "from"
  | "to"
  | "sort"
  | "search"
  | "find"
  | "ignore"
  | "unfold"
  | "fold"
  | "invert"
  | "under"
  | "zoom"
  | "item"
  | "cache",
  string
>;

export type Context = {
  state: State;
  scope: Scope;
  metric: string;
  place: Place;
  /** Changes the selection without a step in the history and without drawing the view again, as a cursor does. */
  moveTo: (place: Place) => void;
};

export type View = {
  name: string;
  title: string;
  /** Whether the list of functions stands beside it. */
  withFunctions?: boolean;
  /** Whether it ignores the choice of a process or thread. */
  wholeProfile?: boolean;
  /** Whether it shows the chosen span. The others are of the whole run. */
  followsSpan?: boolean;
  hasData: (scope: Scope) => boolean;
  /** Whether it has nothing that the search could narrow. */
  ignoresSearch?: boolean;
  /** The place that it shows, where the selection leaves something open. */
  complete?: (context: Context) => Place | Promise<Place>;
  /** A sentence for the overview. */
  finding?: () => Promise<Child>;
  render: (context: Context) => Child | Promise<Child>;
};

export type Child = Node | string | null | undefined | false | Child[];
