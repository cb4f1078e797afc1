"""The texts on which the int8 ranges of a frozen encoder are measured.

They are the same for all datasets, so a machine compiles each encoder once. Stored heads were fitted on the states
that these ranges give, so do not edit the texts.
"""

CALIBRATION_TEXTS = (
    "国足2比1逆转对手，主帅赛后称“年轻球员表现超出预期”",
    "央行宣布下调存款准备金率0.5个百分点，A股三大指数午后集体拉升",
    "新款SUV正式上市：售价12.98万元起，续航600公里，值得买吗？",
    "考研英语怎么复习？这5个方法一定要知道",
    "外交部回应美方涉华言论：坚决反对",
    "男子深夜醉驾撞上护栏 被警方刑事拘留(图)",
    "《长安旧事》定档暑期，女主角古装造型曝光，网友：太美了！",
    "手游新赛季上分攻略，这三个英雄千万别选",
    "北京二手房成交量连续三个月回落",
    "#家常菜 #美食教程 红烧肉这样做，肥而不腻，孩子多吃两碗饭",
    "哈哈哈，我家猫又来捣乱了",
    "晚安",
    "穿搭,连衣裙,夏天,显瘦",
    "本报讯 记者昨日从市卫生健康委获悉，今年全市将新建社区医院18家，重点加强高血压、糖尿病等慢性病的管理。"
    "专家提醒，秋冬季节气温变化大，老年人应按时服药，适量运动，出现胸闷、头晕等症状要及时就医。",
    "针对传统算法在复杂环境下收敛速度慢的问题,提出一种基于神经网络的自适应控制方法.通过建立系统的数学模型,"
    "分析了温度和压力对材料性能的影响.实验结果表明,该方法的误差降低了23.6%,具有较好的应用前景.",
    "Late goal sends United into the cup final",
    "Oil prices fall as OPEC agrees to raise output",
    "10 easy dinner recipes you can make in 20 minutes!",
    "Why is my new phone's battery draining so fast?",
    "lol this is the best video I have seen all week #funny #dogs",
    "LONDON (Reuters) - The prime minister said on Tuesday that the government would spend $4.2 billion on schools "
    'and hospitals next year. "We have listened to voters," she told parliament. Opposition leaders called the plan '
    "too little, too late, and shares in construction firms rose 3%.",
    "We propose a method for learning sparse representations of images, and show that it outperforms earlier "
    "approaches on three benchmarks while using half the memory.",
)
